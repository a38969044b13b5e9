"""`train --from`: what a bundle keeps so that it can learn more runs, and how it learns them."""
