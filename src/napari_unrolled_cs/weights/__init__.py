"""The pooch registry, the model cards and the built-in files."""
