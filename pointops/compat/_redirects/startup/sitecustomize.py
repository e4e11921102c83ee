"""Does the job of `pointops.pth` for a pointops that is not installed in site-packages."""

import os
import sys

_HERE = os.path.dirname(__file__)
_ROOT = os.path.normpath(os.path.join(_HERE, *[os.pardir] * 4))

if __name__ == "sitecustomize":
    sys.path[:] = [path for path in sys.path if path != _HERE]
    # The Python of another environment may have no PyTorch, or another one.
    if os.environ.get("_POINTOPS_PREFIX") == sys.prefix:
        if _ROOT not in sys.path:
            sys.path.append(_ROOT)
        __import__("_pointops_startup")
    # Runs the sitecustomize that this one hides. If there is none, Python ignores the error.
    del sys.modules[__name__]
    __import__(__name__)
