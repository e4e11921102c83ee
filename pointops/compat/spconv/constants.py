"""spconv's switches, which programs assign to."""

import sys

__all__ = ["SPCONV_ALLOW_TF32", "SPCONV_USE_DIRECT_TABLE"]

SPCONV_ALLOW_TF32 = False

# It has no effect: outputs are always sorted.
SPCONV_USE_DIRECT_TABLE = True


def allows_tf32() -> bool:
    """A redirected program assigns to its own `spconv.constants`, which is another module."""
    redirected = sys.modules.get("spconv.constants")
    return bool(SPCONV_ALLOW_TF32 if redirected is None else redirected.SPCONV_ALLOW_TF32)
