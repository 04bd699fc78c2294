"""Training and camera adaptation. Inference never imports this package."""
