"""The user's own solver: a Python function or a command, which only the operator names."""
