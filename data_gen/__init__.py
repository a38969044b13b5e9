"""Physics and data. Knows no network and no HTTP."""
