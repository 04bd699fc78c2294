"""Devices, torchrun, prefetching, progress bars and atomic writes."""
