"""spconv. The layers of version 2 are in `pytorch`; those here are 1.x's, with its checkpoints."""

from pointops._publish import publish
from pointops.compat.spconv import _legacy
from pointops.compat.spconv import constants as constants
from pointops.compat.spconv._legacy import *  # noqa: F403
from pointops.compat.spconv.core import ConvAlgo

__all__ = ["ConvAlgo", "__version__"]
__all__ += _legacy.__all__

# OpenPCDet parses this as a number, so it can have no suffix.
__version__ = "2.3.8"

publish(__name__)
