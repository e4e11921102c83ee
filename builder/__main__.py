"""`python -m builder` builds in place, in a clone."""

import sys
from pathlib import Path

from builder import ninja, pytorch

ninja.build(pytorch.targets() or sys.exit(pytorch.MISSING), Path("build/temp"), Path("pointops"))
