"""Which of my records does this model expose?

``mia.audit`` answers for a model and its training data, and ``mia.score`` for arrays.
``mia.verify`` checks the answer with a real attack, and ``mia.compare`` sets answers side by side.
"""

import lazy_loader

from mia._version import __version__ as __version__

# The stub beside this file lists the names. Each is imported on first use, as PyTorch is slow to.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
