"""The numbers of a run, the verdict that they allow, and the forms in which they are shown."""

import lazy_loader

# __init__.pyi lists the public names. A run then need not import comparison and calibration.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
