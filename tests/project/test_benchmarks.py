"""The benchmarks run and save their results, and the docs show those results."""

import shutil
import sys
from pathlib import Path

import pytest

import pointops
from benchmarks import __main__ as runner
from benchmarks import charts, publish, records, selection
from benchmarks.cases import Entry, find_cases
from benchmarks.data import Data
from benchmarks.measure import Case
from benchmarks.records import Record

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(monkeypatch):
    def run(*arguments, program=runner):
        monkeypatch.setattr(sys, "argv", ["benchmarks", *map(str, arguments)])
        program.main()

    return run


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(records.FOLDER, tmp_path / "benchmarks/results")
    (tmp_path / "docs").mkdir()
    pictures = (f"docs/{name}.png" for name in ("speed", "step", "transport"))
    for name in ("README.md", "docs/benchmarks.md", *pictures):
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


def test_the_docs_show_the_saved_results():
    assert publish.publish(write=False) == [], "run python -m benchmarks.publish"


@pytest.mark.parametrize(
    ("device", "files"), [("cuda", ["gpu.csv", "recorded.csv"]), ("cpu", ["cpu.csv"])]
)
def test_every_saved_or_selected_case_exists(device, files):
    entries = find_cases(Data(None), device)
    families = {entry.name: entry.family for entry in entries}
    assert len(families) == len(entries)
    saved = {(r.case, r.family) for name in files for r in records.read(records.FOLDER / name)}
    assert saved - families.items() == set()
    shown = {case for cases in selection.tables(device, families).values() for case in cases}
    shown |= {headline.case for headline in selection.README if device == "cuda"}
    assert shown - families.keys() == set()


def test_a_time_from_another_card_is_published_and_the_docs_say_so(checkout):
    path = checkout / "benchmarks/results/gpu.csv"
    ours = [record for record in records.read(path) if record.caller == "pointops"]
    new = Record("new_family", "a new case", "pointops", 0.09996, 12.34, "", "", "9")
    moved = [r._replace(machine="B9", software="PyTorch 9") for r in [*ours, new]]
    records.update(path, moved, [])
    assert len(publish.publish(checkout)) == 4
    assert publish.publish(checkout) == []
    for page in ("README.md", "docs/benchmarks.md"):
        text = (checkout / page).read_text(encoding="utf-8")
        assert "on B9 (PyTorch 9).\nTimes marked † are from H100" in text
        assert "| 80.6† |" in text
    assert "pointops on B9,\\npeers on H100" in publish.drawn_values(checkout / "docs/speed.png")
    assert "### New family\n\n| Case | pointops | MB |\n" in text
    assert "| a new case | 0.100 | 12 |\n" in text


def test_a_partial_run_replaces_only_what_it_measured(run, checkout):
    path, case = checkout / "benchmarks/results/cpu.csv", "voxelize, a scan"
    before = set(records.read(path))
    run("--device", "cpu", "--quick", "--peers", "none", "--only", f"^{case}$", "--results", path)
    after = set(records.read(path))
    [old], [new] = before - after, after - before
    assert old[:3] == new[:3] == ("voxelize", case, "pointops")
    assert new.ms > 0
    assert new.version == pointops.__version__


def test_a_failing_case_spares_the_others_and_stand_ins_spare_the_published(
    run, monkeypatch, tmp_path
):
    entries = [Entry("boxes", "bad", lambda: 1 / 0), Entry("boxes", "good", lambda: Case(int))]
    monkeypatch.setattr(runner, "find_cases", lambda data, device: entries)
    monkeypatch.setattr(records, "FOLDER", tmp_path)
    with pytest.raises(SystemExit, match=r"failed.*\n  bad$"):
        run("--device", "cpu")
    [path] = tmp_path.iterdir()
    assert (path.name, [r.case for r in records.read(path)]) == ("cpu-stand-ins.csv", ["good"])


@pytest.mark.slow
def test_cases_of_several_families_run_on_stand_ins(run, tmp_path, capsys):
    only = "two scans, 3D|match_cost|roi_mask|stride 8|corr_index,|iou, 3D|1 x 4096, wall"
    path = tmp_path / "a.csv"
    run("--device", "cpu", "--quick", "--peers", "SciPy", "--only", only, "--results", path)
    assert "stand-ins" in capsys.readouterr().out
    found = records.read(path)
    assert [record.caller for record in found].count("pointops") == 8
    assert [bool(record.version) for record in found if record.caller == "SciPy"] == [True]


def test_the_sweep_is_drawn(run, tmp_path):
    rows = [f"op,points,3,1,{points},pointops,{points / 10}" for points in (64, 128)]
    (tmp_path / "a.csv").write_text("\n".join(["op,axis,dims,batch,points,caller,ms", *rows]))
    run("--sweep", tmp_path / "a.csv", "--into", tmp_path, program=charts)
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
