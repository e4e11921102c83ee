"""The benchmarks run and save their results, and the docs show those results."""

import re
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import pointops
from benchmarks import __main__ as runner
from benchmarks import charts, publish, records, selection
from benchmarks.cases import Entry, _peers, find_cases, reductions, voxel_convolution
from benchmarks.data import Data
from benchmarks.measure import Case, with_backward
from benchmarks.networks.dgcnn import Dgcnn, PlainDgcnn
from benchmarks.networks.pointnet2 import PointNet2
from pointops.compat import torch_scatter
from pointops.compat.spconv import pytorch as spconv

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
    assert selection.shown(device) - families.keys() == set()


def test_our_own_op_is_no_peer_of_its_adapter():
    ours = records.Record("adapters", "a case", "pointops", 2.0, None, "B9", "PyTorch 9", "")
    others = [ours._replace(caller=caller, ms=1.0) for caller in ("native", "PyTorch")]
    assert list(publish.by_case([ours, *others])["a case"]) == ["pointops", "PyTorch"]


def test_the_readme_has_every_headline():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    for label, _, peer in [*selection.README_STEPS, *selection.README_OPS]:
        assert f"| {label} | {peer} |" in text


def test_the_docs_say_which_times_are_from_elsewhere_and_which_peers_are_faster(checkout):
    def time_on_another_card(r):
        ms = 1e-4 if r.caller == "pointops" else r.ms
        ms = 99.96 if r.case == "farthest_points, 4096 of a scan" else ms
        return r._replace(ms=ms, machine="B9", software="PyTorch 9")

    results = checkout / "benchmarks/results"
    for path in (results / "gpu.csv", results / "cpu.csv"):
        ours = [record for record in records.read(path) if record.caller == "pointops"]
        records.update(path, map(time_on_another_card, ours), [])
    assert len(publish.publish(checkout)) == 4
    assert publish.publish(checkout) == []
    for page in ("README.md", "docs/benchmarks.md"):
        text = (checkout / page).read_text(encoding="utf-8")
        assert "on B9 (PyTorch 9).\n† On H" in text
        [mark] = re.findall(r"^(\S+) Recorded separately, on H100", text, re.MULTILINE)
        assert f"| **80.6**{mark} |" in text
    assert f"| GPU | farthest_points, 4096 of a scan | 100 | Original **80.6**{mark} |" in text
    assert text.count("| GPU |") == 1
    assert "on B9" in publish.drawn_values(checkout / "docs/speed.png")


def test_an_adapter_is_never_taken_for_its_peer(monkeypatch, tmp_path):
    (tmp_path / "torch_scatter.py").write_text("cuda_version = -1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "torch_scatter", None)
    del sys.modules["torch_scatter"]  # The line above has it restored afterwards.
    assert _peers.installed("torch_scatter", "cpu")["torch_scatter"].cuda_version == -1
    assert _peers.installed("torch_scatter", "cuda") == {}
    monkeypatch.setattr(_peers, "active_finder", object)
    assert _peers.installed("torch_scatter", "cpu") == {}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"with_map": True, "mode": "regular", "stride": 2, "padding": 1}]
)
def test_the_peers_of_a_sparse_layer_do_its_work(options, backward):
    scene = torch.randint(2, (60, 4)).add(torch.randint(2, (60, 4))).unique(dim=0), (3, 3, 3, 3)
    m = pointops.kernel_map(*scene, 3, **{k: v for k, v in options.items() if k != "with_map"})
    features, weight = torch.randn(len(scene[0]), 4), torch.randn(5, 3, 3, 3, 4)
    grad = torch.randn(len(m.coords), 5) if backward else None
    timed = partial(with_backward, grad=grad) if backward else partial
    expected = timed(partial(pointops.sparse_conv, m=m), features, weight)()
    plain = timed(voxel_convolution.plain_convolution(m), features, weight)
    step = voxel_convolution.spconv_step(spconv, scene, features, weight, grad, **options)
    for call in (plain, step):
        torch.testing.assert_close(call(), expected, atol=1e-4, rtol=1e-4)


def test_the_peers_of_a_reduction_do_its_work(monkeypatch):
    monkeypatch.setattr(reductions, "installed", lambda *_: {"torch_scatter": torch_scatter})
    monkeypatch.setattr(reductions, "groups_of", lambda *_: (torch.arange(40) // 3, 14))
    for name, make in reductions.cases(None, "cpu"):
        if "neighbours" not in name:
            case = make()
            for peer in ("PyTorch", "torch_scatter"):
                torch.testing.assert_close(case.peers[peer](), case.ours())


@pytest.mark.parametrize(
    ("make_ours", "make_plain", "points"),
    [(Dgcnn, PlainDgcnn, 32), (partial(PointNet2, True), partial(PointNet2, False), 1024)],
)
def test_a_network_and_its_baseline_agree(make_ours, make_plain, points):
    torch.manual_seed(0)
    ours, plain, xyz = make_ours(), make_plain(), torch.rand(1, points, 3)
    with torch.no_grad():
        for theirs, own in zip(plain.parameters(), ours.parameters(), strict=True):
            theirs.copy_(own.view_as(theirs))
        torch.testing.assert_close(ours(xyz), plain(xyz), atol=2e-3, rtol=2e-3)


def test_a_partial_run_replaces_only_what_it_measured(run, checkout):
    path, case = checkout / "benchmarks/results/cpu.csv", "knn, k = 16, a scan"
    before = set(records.read(path))
    run("--device", "cpu", "--quick", "--peers", "none", "--only", f"^{case}$", "--results", path)
    after = set(records.read(path))
    [old], [new] = before - after, after - before
    assert old[:3] == new[:3] == ("neighbors", case, "pointops")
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
