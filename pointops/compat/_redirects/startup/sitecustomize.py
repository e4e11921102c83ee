"""Redirects the imports of a child process. Python runs this as it starts, from PYTHONPATH."""

import importlib.util
import os
import sys

_HERE = os.path.dirname(__file__)


def _redirect() -> None:
    # By path: `import pointops` would load PyTorch in every child, whatever its job.
    path = os.path.join(os.path.dirname(_HERE), "__init__.py")
    spec = importlib.util.spec_from_file_location("_pointops_redirects", path)
    assert spec is not None
    assert spec.loader is not None
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    # Data loaders start workers in every epoch, which would repeat their parent's report.
    is_worker = any(word.startswith("from multiprocessing.") for word in sys.orig_argv)
    package.redirect_here("_POINTOPS_VERBOSE" in os.environ and not is_worker)


if __name__ == "sitecustomize":
    # The Python of another environment may have no pointops.
    if os.environ.get("_POINTOPS_PREFIX") == sys.prefix:
        _redirect()
    # Runs the sitecustomize that this one hides. If there is none, Python ignores the error.
    sys.path[:] = [path for path in sys.path if path != _HERE]
    del sys.modules[__name__]
    importlib.import_module(__name__)
