"""Low-light RAW video denoising: `load_model`, then one of the `restore_` functions."""

import lazy_loader

# The names in `__init__.pyi` are imported on first use, so that `--help` does not import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
