"""A run's folder: its identity, checkpoints and metrics."""
