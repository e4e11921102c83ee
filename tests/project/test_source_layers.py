"""The C++ sources keep to their layers, and kernels never see a tensor."""

import re
from pathlib import Path

CSRC = Path(__file__).parents[2] / "csrc"
SOURCES = {
    path.relative_to(CSRC): path.read_text()
    for path in sorted(CSRC.rglob("*"))
    if path.suffix in (".h", ".cpp", ".cuh", ".cu")
}

# A file may include from its own layer and from those before it.
LAYERS = ["core", "geometry", "spatial", "torch", "ops", "module.cpp"]


def includes():
    """Each source with each of the project's files that it includes."""
    return [
        (path, Path(included))
        for path, text in SOURCES.items()
        for included in re.findall(r'^\s*#\s*(?:include|define \w+) "(\S+\.(?:h|cuh))"', text, re.M)
    ]


def test_includes_give_the_path_from_csrc():
    assert includes()
    assert [(path, included) for path, included in includes() if included not in SOURCES] == []


def test_no_file_includes_a_later_layer():
    def layer(path):
        return LAYERS.index(path.parts[0])

    assert [(path, other) for path, other in includes() if layer(other) > layer(path)] == []


def test_no_family_includes_the_private_headers_of_another():
    """A family's one public header is `ops/<family>/<family>.h`."""
    crossing = [
        (path, other)
        for path, other in includes()
        if path.parts[0] == other.parts[0] == "ops" and path.parts[1] != other.parts[1]
    ]
    assert crossing
    public = {Path("ops", other.parts[1], f"{other.parts[1]}.h") for _, other in crossing}
    assert [(path, other) for path, other in crossing if other not in public] == []


def test_the_stages_of_the_spatial_layer_include_no_later_stage():
    def stage(path):
        is_staged = path.parts[0] == "spatial" and len(path.parts) > 2
        return ["order", "tree", "search"].index(path.parts[1]) if is_staged else -1

    within = [(path, other) for path, other in includes() if path.parts[0] == "spatial"]
    assert [(path, other) for path, other in within if stage(other) > stage(path)] == []


def test_only_the_aten_files_see_tensors():
    """A header may see them too, if only such files include it."""

    def is_aten_file(path):
        if path.parts[0] != "ops":
            return path.parts[0] in ("torch", "module.cpp")
        if path.suffix == ".h":
            return all(is_aten_file(other) for other, included in includes() if included == path)
        return path.suffix == ".cpp" and not path.stem.endswith("_cpu")

    tensors = re.compile(r'#\s*include [<"](ATen|torch)/|\bat::Tensor\b')
    seeing = [path for path, text in SOURCES.items() if tensors.search(text)]
    assert Path("torch/checks.h") in seeing
    assert [path for path in seeing if not is_aten_file(path)] == []
