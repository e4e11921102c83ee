"""Redirects the imports of a process that the runner started. `pointops.pth` imports this.

It loads one subpackage by its path, since `import pointops` would import PyTorch before the
program has had a chance to set `OMP_NUM_THREADS` or `CUDA_VISIBLE_DEVICES`.
"""

import os
import sys
from importlib.machinery import PathFinder

_NAME = "pointops.compat._redirects"
_FOLDER = os.path.join(os.path.dirname(__file__), "pointops", "compat")

_spec = PathFinder.find_spec(_NAME, [_FOLDER])
_package = sys.modules[_NAME] = type(sys)(_NAME)
vars(_package).update(
    __file__=_spec.origin,
    __package__=_NAME,
    __path__=_spec.submodule_search_locations,
    __spec__=_spec,
)
_spec.loader.exec_module(_package)
_package.redirect_as_inherited()
