"""Measurements of speed, accuracy and scale. Run each as `python -m benchmarks.<name>`."""
