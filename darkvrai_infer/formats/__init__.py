"""Readers and writers, one module per file format. This package does not import torch."""
