"""Proves that a Python file is as its makers published it, so that an adapter may take its place.

There are two proofs. The file's digest is in upstream.txt, which `scripts/record-upstream` extends.
Or it came from a package index, and still has the hash that the installer wrote down.
"""

import ast
import base64
import csv
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from pathlib import Path

from .options import Options
from .tables import keys


def digest(source: bytes) -> str:
    """Line endings, trailing spaces, blank lines and lines of comment do not count."""
    lines = (line.rstrip() for line in source.splitlines())
    code = b"\n".join(line for line in lines if line and not line.lstrip().startswith(b"#"))
    return hashlib.sha256(code).hexdigest()[:16]


def is_unedited(spec: ModuleSpec, options: Options) -> bool:
    """Whether the module is the upstream's, and so are the recorded ones that it builds on."""
    return _is_published(spec.name, Path(str(spec.origin))) and not uses_edits(spec, options)


def uses_edits(spec: ModuleSpec, options: Options) -> bool:
    """Whether the module imports, at any depth, an edited upstream file or an excluded module."""
    origin = Path(str(spec.origin))
    root = _root(spec.name, origin)
    pending, seen = [(spec.name, origin)], {spec.name}
    while pending:
        for name in set(_imports(*pending.pop())) - seen:
            seen.add(name)
            if options.excludes(name):
                return True
            base = root.joinpath(*name.split("."))
            for path in (base / "__init__.py", base.with_name(f"{base.name}.py")):
                if _recorded(name) and path.is_file():
                    if not _is_published(name, path):
                        return True
                    pending.append((name, path))
    return False


def is_stub(spec: ModuleSpec) -> bool:
    """Whether this is the Python file that setuptools writes to load a binary from an egg."""
    if not str(spec.origin).endswith((".py", ".pyc")):
        return False
    get_source = getattr(spec.loader, "get_source", None)
    return get_source is not None and "def __bootstrap__" in (get_source(spec.name) or "")


def _is_published(name: str, path: Path) -> bool:
    return path.is_file() and (
        digest(path.read_bytes()) in _recorded(name) or _is_as_installed(name, path)
    )


def _recorded(name: str) -> set[str]:
    return {found for key in keys(name) for found in _table().get(key, ())}


@cache
def _table() -> dict[str, list[str]]:
    lines = Path(__file__).with_name("upstream.txt").read_text().splitlines()
    return {module: digests for module, *digests in map(str.split, lines)}


def _is_as_installed(name: str, path: Path) -> bool:
    """For a package, every Python file in it is checked."""
    root = _root(name, path)
    files = list(path.parent.rglob("*.py")) if path.name == "__init__.py" else [path]
    for record in root.glob(f"{name.partition('.')[0]}*.dist-info/RECORD"):
        # pip writes this file for a folder, a repository or a URL, any of which may be a fork.
        if record.with_name("direct_url.json").exists() and not _is_from_conda(record):
            continue
        rows = csv.reader(record.read_text(encoding="utf-8").splitlines())
        hashes = {root / row[0]: row[1] for row in rows if row}
        if all(hashes.get(file) == _record_hash(file) for file in files):
            return True
    return False


def _is_from_conda(record: Path) -> bool:
    installer = record.with_name("INSTALLER")
    return installer.is_file() and installer.read_text().strip() == "conda"


def _record_hash(path: Path) -> str:
    encoded = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest())
    return f"sha256={encoded.decode().rstrip('=')}"


def _root(name: str, path: Path) -> Path:
    """The folder that holds the module's top package."""
    depth = name.count(".") + (path.name == "__init__.py")
    return path.parents[min(depth, len(path.parents) - 1)]


def _imports(name: str, path: Path) -> Iterator[str]:
    """The modules that a file may import. In `from a import b`, `a.b` may be one."""
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    try:
        tree = ast.parse(path.read_bytes(), path)
    except (OSError, SyntaxError, ValueError):  # The import itself will say what is wrong.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
