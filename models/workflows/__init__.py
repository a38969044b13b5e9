"""What the commands do, from start to end: train, evaluate, import, export and compare."""
