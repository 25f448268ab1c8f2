"""Readers, writers and widgets: the only code that imports napari or Qt."""
