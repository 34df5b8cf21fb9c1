"""Model-based clustering of tables whose missingness is informative (missing not at random)."""

from importlib.metadata import version as _version

from lazy_loader import attach_stub as _attach_stub

__version__ = _version(__name__)

# The names in __init__.pyi load on first use, so that point fits never import PyMC.
__getattr__, __dir__, _names = _attach_stub(__name__, __file__)
# The estimator needs an optional extra, which `import *` must not.
__all__ = [name for name in _names if name != "MixtureEstimator"]
