"""Drop-in replacements for the kernels that pointops succeeds, one module for each."""

from pointops.compat._redirects import redirect_children, redirect_here

__all__ = ["install"]


def install(*, verbose: bool = False) -> None:
    """Makes imports of the originals, such as `pointnet2_ops`, give the adapters.

    Call it before those imports. It holds for the rest of this process and, through
    `os.environ`, for the Python processes that it starts. A second call does no harm.

    Args:
        verbose: Prints a line to stderr for each module as it is redirected.
    """
    redirect_here(verbose)
    redirect_children(verbose)
