"""Drop-in replacements for the kernels that pointops succeeds, one module for each."""

from collections.abc import Iterable

from pointops.compat._redirects import Options, redirect
from pointops.compat._redirects.tables import check_excluded

__all__ = ["install"]


def install(
    *, verbose: bool = False, exclude: str | Iterable[str] = (), accelerate: bool = False
) -> None:
    """Makes imports of the originals, such as `pointnet2_ops`, give the adapters.

    It serves all that the runner serves. Call it before those imports. It holds for the rest of
    this process and, through `os.environ`, for the Python processes that it starts. A second call
    adds its options to the first's.

    Args:
        verbose: Prints a line to stderr for each module as it is redirected.
        exclude: Packages or modules to leave alone, as with the runner's `--except`.
        accelerate: Does to every model what `pointops.nn.accelerate` does to one.
    """
    switches = {"verbose": verbose, "accelerate": accelerate}
    options = Options(
        [name for name, is_on in switches.items() if is_on],
        [exclude] if isinstance(exclude, str) else exclude,
    )
    check_excluded(options.excluded)
    redirect(options)
    options.pass_on()
