"""Which streams of a log become which features. A known recorder is a preset; a rig file or `--map` is the same thing."""
