"""Search spaces, the objective, storage and workers."""

import lazy_loader

# Names load on first use, so that a command pays only for the libraries it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
