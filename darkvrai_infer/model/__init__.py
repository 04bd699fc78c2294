"""The network, the noise estimator and their weights files."""
