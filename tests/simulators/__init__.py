"""Small simulators in real units, which share no code with fieldcast."""
