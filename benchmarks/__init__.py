"""Measures speed and memory, and writes docs/performance.md. Run `python -m benchmarks`."""
