"""Jobs that run in napari's worker threads."""
