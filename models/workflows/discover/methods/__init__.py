"""One file for each method that goes beyond the shared weak-form flow."""
