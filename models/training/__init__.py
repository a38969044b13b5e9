"""One trainer, and the data, losses and optimiser that stages are made of."""
