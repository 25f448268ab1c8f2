"""Conversion of measurements, results and files to napari layer data."""
