"""From named arrays to a signature, for training and for prediction alike."""
