"""One package a modality. Each declares a ``Modality`` in its ``__init__``."""
