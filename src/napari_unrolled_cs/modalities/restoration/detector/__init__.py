"""The noise and the defects of a camera, in NumPy and for one channel."""
