"""Runs a program with its imports of the originals redirected to `pointops.compat`."""

# Other imports wait until `launch` has taken the working folder off the path.
import os
import sys

__all__ = ["main"]

_USAGE = """\
usage: python -m pointops.run [options] script.py [arguments]
       python -m pointops.run [options] -m module [arguments]
       python -m pointops.run [options] command [arguments]     (torchrun or bash, say)"""

_EXCEPT_HELP = "leaves this package or module alone, and may be repeated"


def launch() -> None:
    """Does the work of `python -m pointops.run`, and never returns."""
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        del sys.path[0]
    *flags, module = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if not module.startswith("-m"):
        last = flags.pop().removesuffix("m")  # It is "-m", or ends in it as "-um" does.
        flags += [] if last == "-" else [last]
    main(sys.argv[1:], flags)
    sys.exit()


def main(arguments: list[str], python_flags: list[str] | None = None) -> None:
    """Replaces this process by the script, module or command that `arguments` name."""
    import signal

    from pointops.compat._redirects.options import SWITCHES, Options
    from pointops.compat._redirects.tables import check_excluded

    options, rank = Options(["verbose"]), []
    while arguments and (arguments[0].startswith("--") or arguments[0] == "-h"):
        word, *arguments = arguments
        name, _, value = word.removeprefix("--").partition("=")
        if word in ("-h", "--help"):
            lines = {"except NAME": _EXCEPT_HELP, **SWITCHES}
            print(_USAGE, __doc__, sep="\n\n", end="\n\n")
            print(*(f"  --{option:<13}{text}" for option, text in lines.items()), sep="\n")
            return
        if name == "except" and (value or arguments):
            options.excluded.update((value or arguments.pop(0)).split(","))
        elif name in SWITCHES and not value:
            options.switches.add(name)
        elif name in ("local-rank", "local_rank") and value:
            rank = [word]  # torch.distributed.launch puts it before the script's name.
        else:
            sys.exit(f"{_USAGE}\npointops.run: {word} is unknown or incomplete")
    if arguments in ([], ["-m"]):
        sys.exit(_USAGE)
    try:
        check_excluded(options.excluded)
    except ValueError as error:
        sys.exit(f"pointops.run: {error}")

    named = 2 if arguments[0] == "-m" else 1
    python = [sys.executable, *(python_flags or [])]
    command = [*_interpreter(arguments[0], python), *arguments[:named], *rank, *arguments[named:]]
    options.pass_on()
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"pointops.run: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)  # As a shell does.


def _interpreter(program: str, python: list[str]) -> list[str]:
    """What goes before `program` on the command line. A command needs nothing."""
    if program.startswith("-") or program.endswith(".py"):
        return python
    if os.path.isfile(os.path.join(program, "__main__.py")):
        return python
    if not (os.path.isfile(program) and os.access(program, os.R_OK)):
        return []
    with open(program, "rb") as file:
        first_line = file.readline(256)
    if first_line.startswith((b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")):
        return []  # A binary of Linux or macOS.
    if first_line.startswith(b"#!"):
        line = os.fsdecode(first_line[2:]).strip()
        return python if "python" in line else line.split(None, 1)
    return ["bash"] if program.endswith(".sh") or _is_bare_shell_script(program) else python


def _is_bare_shell_script(path: str) -> bool:
    """Whether this executable, which has no `#!` line, is something other than Python."""
    if path.endswith((".pyc", ".pyz", ".zip")) or not os.access(path, os.X_OK):
        return False
    try:
        with open(path, "rb") as file:
            compile(file.read(), path, "exec")
    except (SyntaxError, ValueError):
        return True
    return False


if __name__ == "__main__":
    main(sys.argv[1:])
