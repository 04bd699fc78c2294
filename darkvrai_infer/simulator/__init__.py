"""Simulated scenes, effects and sensor noise, as NumPy arrays."""
