"""Fine-tuning on a camera's noisy footage, without ground truth."""
