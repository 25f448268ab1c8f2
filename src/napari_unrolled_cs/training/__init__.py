"""Datasets, augmentation, losses, one trainer, and a config for every built-in weights file."""
