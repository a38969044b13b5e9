"""Standard protocols, so that existing clients work unchanged."""
