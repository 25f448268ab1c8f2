"""Quality metrics, uncertainty estimates and comparisons of reconstructions."""
