"""XD-operations, and the convolutional backbone that they are put in."""
