"""Environments that are written in JAX, and so can be stepped inside a compiled program. One file for each suite."""
