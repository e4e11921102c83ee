"""`python -m pointops.run`, and the processes that its programs start."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pointops import run

ROOT = Path(__file__).parents[2]
RUNNER = ["-m", "pointops.run"]
REPORT = "pointops: knn_cuda -> pointops.compat.knn_cuda\n"

TRAIN = """
import multiprocessing, subprocess, sys
from knn_cuda import KNN
import sibling

def work():
    print("worker", KNN.__module__, flush=True)

if __name__ == "__main__":
    print(sys.argv[1:], flush=True)
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    worker.join()
    child = "import sys, sitecustomize; print('torch' in sys.modules, sitecustomize.own)"
    subprocess.run([sys.executable, "-c", child])
    sys.exit(7)
"""
SHOW = """
import os, sys
import knn_cuda
sys.stdout.write(f"{os.environ.get('RANK')} {knn_cuda.KNN.__module__} {sys.argv[1:]}\\n")
"""
TRANSPORT = """
import emd, emd_module
from metrics.StructuralLosses.match_cost import match_cost
from metrics.StructuralLosses.nn_distance import nn_distance
print(*(call.__module__ for call in (emd.forward, emd_module.emdModule, match_cost, nn_distance)))
"""
FIND = "import importlib.util; print(importlib.util.find_spec('knn_cuda').origin)"


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder that holds a small project."""
    files = {
        "tools/train.py": TRAIN,
        "tools/sibling.py": "",
        "show.py": SHOW,
        "transport.py": TRANSPORT,
        "metrics/__init__.py": "",
        "site/sitecustomize.py": "own = 1",
        "site/knn_cuda.py": "raise RuntimeError('the original')",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), str(ROOT)])}

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )

    return python


@pytest.mark.slow
def test_a_script_with_a_spawned_worker_and_a_child(python):
    done = python(*RUNNER, "tools/train.py", "-m", "--help")
    lines = ["['-m', '--help']", "worker pointops.compat.knn_cuda", "False 1"]
    assert done.stdout.splitlines() == lines, done.stderr
    assert done.stderr.count(REPORT) == 1
    assert done.returncode == 7


@pytest.mark.slow
def test_torchrun_under_the_runner(python):
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = ["-m", "torch.distributed.run", *loopback, "--nproc-per-node=2"]
    done = python(*RUNNER, *torchrun, "show.py", "--flag")
    lines = [f"{rank} pointops.compat.knn_cuda ['--flag']" for rank in range(2)]
    assert sorted(done.stdout.splitlines()) == lines, done.stderr
    assert done.stderr.count(REPORT) == 2


@pytest.mark.slow
def test_the_runner_as_torch_distributed_launch_starts_it(python):
    done = python(*RUNNER, "--local-rank=1", "show.py", "--flag")
    assert done.stdout.endswith(" pointops.compat.knn_cuda ['--local-rank=1', '--flag']\n")


@pytest.mark.slow
def test_a_command_redirects_its_python_but_not_another_environments(python, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
    script = f'"{sys.executable}" -c "{FIND}"; other/bin/python -c "{FIND}"'
    done = python(*RUNNER, "sh", "-c", script)
    assert done.stdout.splitlines() == ["pointops", str(tmp_path / "site" / "knn_cuda.py")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "usage"), (["-m"], "usage"), (["--flag", "a.py"], "usage"), (["missing.py"], "neither")],
)
def test_bad_arguments(monkeypatch, arguments, message):
    monkeypatch.setattr(run, "install", lambda verbose: None)
    with pytest.raises(SystemExit, match=message):
        run.main(arguments)


def test_help(capsys):
    run.main(["--help"])
    assert "script.py" in capsys.readouterr().out


@pytest.mark.slow
def test_msns_and_pointflows_imports(python):
    done = python(*RUNNER, "transport.py")
    assert done.stdout.split() == ["pointops.compat.msn"] * 2 + ["pointops.compat.pointflow"] * 2
