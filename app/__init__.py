"""Delivery: the server and the command line. Knows no equation or architecture by name."""
