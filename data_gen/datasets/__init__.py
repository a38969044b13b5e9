"""Samples: reading, splitting, generating and writing them."""
