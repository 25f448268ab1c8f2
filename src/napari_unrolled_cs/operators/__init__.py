"""Linear operators and the numerical tools that they share, independent of any modality."""
