"""The running service: its models, queues, memory and metrics."""
