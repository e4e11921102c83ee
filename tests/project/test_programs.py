"""The examples and the code in the docs all run."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pointops import _C

ROOT = Path(__file__).parents[2]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]


def run(*arguments):
    path = os.pathsep.join([str(ROOT), *sys.path])
    command = [sys.executable, *map(str, arguments)]
    # The other cores are busy with tests, and a small model's threads would mostly wait for them.
    variables = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_samples_of_a_page(page):
    namespace = {}
    for sample in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(sample, page.name, "exec"), namespace)
    assert "torch" in namespace


@pytest.mark.slow
def test_importing_honours_the_instruction_set(monkeypatch):
    program = "import pointops; print(pointops._C.current_isa())"
    lowest = _C.supported_isas()[0]
    monkeypatch.setenv("POINTOPS_CPU_ISA", lowest)
    assert run("-c", program) == f"{lowest}\n"
    monkeypatch.setenv("POINTOPS_CPU_ISA", "mmx")
    with pytest.raises(AssertionError, match=f"POINTOPS_CPU_ISA must be one of {lowest}"):
        run("-c", program)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["chamfer", "emd"])
def test_the_autoencoder_learns(tmp_path, loss):
    arguments = ["--loss", loss, "--steps", 60, "--points", 128, "--picture", tmp_path / "a.png"]
    if loss == "emd":
        np.save(tmp_path / "shapes.npy", np.random.default_rng(0).random((3, 500, 3)) * 40)
        arguments.append(tmp_path / "shapes.npy")
    before, after = map(float, re.findall(r"\d\.\d{5}", run("examples/autoencoder.py", *arguments)))
    assert after < before / 3
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_lidar_example_finds_its_cars(tmp_path):
    output = run("examples/lidar_regions.py", "--picture", tmp_path / "a.png")
    assert "3 kept" in output
    assert [float(iou) > 0.5 for iou in re.findall(r"best IoU (\S+)", output)] == [True] * 3
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_lidar_example_reads_a_scan_without_labels(tmp_path):
    np.random.default_rng(0).random((500, 4), np.float32).tofile(tmp_path / "a.bin")
    output = run("examples/lidar_regions.py", tmp_path / "a.bin", "--picture", tmp_path / "a.png")
    assert "500 points" in output


@pytest.mark.slow
def test_the_sparse_unet_learns_and_reads_a_scan(tmp_path):
    (20 * np.random.default_rng(0).random((500, 4), np.float32)).tofile(tmp_path / "a.bin")
    arguments = tmp_path / "a.bin", "--steps", 40, "--picture", tmp_path / "a.png"
    output = run("examples/sparse_unet.py", *arguments)
    before, after = map(float, re.findall(r"([\d.]+)%", output))
    assert before < 25
    assert after > 50
    assert "of 500 points" in output
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def example(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_the_lidar_example_reads_the_usual_formats_and_names_the_others(tmp_path):
    script, rows = example("lidar_regions"), np.random.default_rng(0).random((8, 5), np.float32)
    rows.tofile(tmp_path / "a.pcd.bin")
    np.save(tmp_path / "a.npy", rows.astype(np.float64))
    for name in ("a.pcd.bin", "a.npy"):
        assert script["load_scan"](tmp_path / name).tolist() == rows[:, :3].tolist()
    for reader, name, message in [
        ("load_scan", "a.ply", "must be a KITTI .bin"),
        ("load_scan", "a.bin", "does not hold 4 float32"),
        ("load_boxes", "a.txt", "must be JSON like"),
    ]:
        (tmp_path / name).write_text("Car 0.0 0")
        with pytest.raises(ValueError, match=message):
            script[reader](tmp_path / name)


def test_the_examples_name_what_is_wrong_with_a_file_of_clouds(tmp_path):
    np.save(tmp_path / "first.npy", np.ones((2, 3, 50)))
    np.save(tmp_path / "flat.npy", np.ones((2, 50, 3)))
    np.savez(tmp_path / "a.npz", np.ones((2, 50, 3)))
    scored, learnt = example("score_sets")["load_clouds"], example("autoencoder")["load_shapes"]
    for reader, name, message in [
        (scored, "first.npy", "coordinates must come last"),
        (scored, "a.npz", "must be a .npy file"),
        (learnt, "first.npy", r"must hold \(shapes, points, 3\)"),
        (learnt, "flat.npy", "all the same"),
        (learnt, "a.npz", "must be a .npy file"),
    ]:
        with pytest.raises((ValueError, SystemExit), match=message):
            reader(tmp_path / name)


@pytest.mark.slow
def test_the_iou_loss_fits_boxes(tmp_path):
    output = run("examples/fit_boxes.py", "--picture", tmp_path / "a.png")
    before, after = map(float, re.findall(r"\d\.\d{3}", output))
    assert before < 0.5
    assert after > 0.98


@pytest.mark.slow
def test_the_pointnet_example_learns(tmp_path):
    output = run("examples/pointnet2.py", "--picture", tmp_path / "a.png")
    before, after = map(float, re.findall(r"([\d.]+)%", output))
    assert before < 60
    assert after > 90


@pytest.mark.slow
def test_the_raft_example_keeps_the_flow():
    pytest.importorskip("torchvision")
    output = run("examples/raft.py", "--device", "cpu", "--size", 128, 128)
    assert float(output.split()[-1]) < 1e-3


@pytest.mark.slow
def test_the_scoring_example_tells_unlike_sets_apart(tmp_path):
    files = tmp_path / "samples.npy", tmp_path / "references.npy"
    for file, scale in zip(files, (0.2, 1), strict=True):
        np.save(file, np.random.default_rng(0).random((4, 100, 3)) * scale)
    output = run("examples/score_sets.py", *files)
    assert re.findall(r"(\w+): MMD .* 1-NNA 100.0%", output) == ["chamfer", "approx_emd"]
    with pytest.raises(AssertionError, match=r"error: .*missing\.npy"):
        run("examples/score_sets.py", files[0], "missing.npy")


def test_the_guides_show_the_pictures_that_can_be_drawn():
    script = runpy.run_path(str(ROOT / "docs" / "draw.py"))
    for draw in script["PICTURES"]:
        panels = script["Figure"]().subplots(1, 3)
        assert len(draw(panels)) == 3
        assert all(axes.has_data() for axes in panels)
    pages = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    shown = set(re.findall(r"\(pictures/(\w+)\.png\)", pages))
    assert shown == {draw.__name__ for draw in script["PICTURES"]}
