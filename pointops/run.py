"""Runs a program with its imports of the originals redirected to `pointops.compat`."""

import os
import runpy
import shutil
import sys

from pointops.compat import install

__all__ = ["main"]

_USAGE = """\
usage: python -m pointops.run script.py [arguments]
       python -m pointops.run -m module [arguments]
       python -m pointops.run command [arguments]     (torchrun or bash, say)"""


def main(arguments: list[str]) -> None:
    """Runs the script, module or command that `arguments` begin with."""
    # torch.distributed.launch puts this option of the script's before the script's name.
    has_rank = bool(arguments) and arguments[0].startswith(("--local-rank=", "--local_rank="))
    rank, arguments = arguments[:has_rank], arguments[has_rank:]
    match arguments:
        case ["-h" | "--help", *_]:
            print(f"{_USAGE}\n\n{__doc__}")
        case ["-m", module, *rest]:
            install(verbose=True)
            sys.argv = [module, *rank, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [program, *rest] if not program.startswith("-"):
            install(verbose=True)
            _run_program(program, [*rank, *rest])
        case _:
            sys.exit(_USAGE)


def _run_program(program: str, arguments: list[str]) -> None:
    if os.path.isfile(program) and not program.endswith(".sh"):
        sys.argv = [program, *arguments]
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = os.path.dirname(os.path.realpath(program))  # As `python script.py` does.
        runpy.run_path(os.path.abspath(program), run_name="__main__")
    elif command := shutil.which(program):
        os.execv(command, [program, *arguments])
    else:
        sys.exit(f"pointops.run: {program!r} is neither a Python script nor a command")


if __name__ == "__main__":
    main(sys.argv[1:])
