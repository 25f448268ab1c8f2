"""Ground-truth images in memory, split for training and validation."""
