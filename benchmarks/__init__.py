"""Measurements of alenv. `python -m benchmarks` runs those of speed and memory."""
