"""Quality, time and memory against the project's targets. Run ``python -m benchmarks``."""
