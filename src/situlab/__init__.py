"""See, segment, score and export imaging-based spatial transcriptomics. `docs/python.md` is the tour."""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
