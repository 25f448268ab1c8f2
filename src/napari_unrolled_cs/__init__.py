"""Images from compressive measurements, in napari, Python and on the command line.

Names load when first used, so importing this package loads neither torch nor Qt.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
