"""File formats: one module for each, and one table of them in :mod:`registry`.

This package imports neither torch nor any modality. Parsing libraries are imported on first use.
"""
