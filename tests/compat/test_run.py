"""`python -m pointops.run`, and the processes that its programs start.

POINTOPS_TEST_PYTHONS lists further interpreters to try, with colons between. They need no PyTorch:
each gets an environment with the real runner and redirects, over an adapter that is a stub.
"""

import os
import shutil
import signal
import subprocess
import sys
import zipapp
from pathlib import Path

import pytest
from support.checkouts import write_files

from pointops import run

ROOT = Path(__file__).parents[2]
PYTHONS = [sys.executable, *filter(None, os.environ.get("POINTOPS_TEST_PYTHONS", "").split(":"))]
RUNNER = ["-m", "pointops.run"]
REPORT = "pointops: knn_cuda -> pointops.compat.knn_cuda\n"

SELF = """
import os, signal, sys
main = vars(sys.modules["__main__"])
print(main is globals(), __name__, __package__, main.get("__file__"), sorted(main))
print(__spec__ and __spec__.name, type(__loader__).__name__, sys._getframe().f_back is None)
print(sys.argv, sys.orig_argv[1:], sys.path, sys.flags, sys._xoptions, sys.stdout.write_through)
print([str(signal.getsignal(number)) for number in sorted(signal.valid_signals())])
print({name: value for name, value in os.environ.items() if name != "_POINTOPS_RUN"})
"""
LAST_CHECKPOINT = """
import atexit, pickle, threading
class State: pass
def save(): print(type(pickle.loads(pickle.dumps(State()))).__name__)
atexit.register(save)
threading.Thread(target=lambda: (threading.main_thread().join(), save())).start()
"""
WORKERS = """
import multiprocessing
class Job:
    def __call__(self): print(__name__, flush=True)
if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        worker = multiprocessing.get_context(method).Process(target=Job())
        worker.start()
        worker.join()
"""
OWN_MODULES = ["queue", "token", "random", "typing", "ast", "shutil", "dataclasses", "hashlib"]
FILES = {
    "tools/self.py": SELF,
    "app/__main__.py": SELF,
    "no_suffix": f"#!/no/such/python\n{SELF}",
    "checkpoint.py": LAST_CHECKPOINT,
    "workers.py": WORKERS,
    "threads.py": "import os, sys; os.environ['OMP_NUM_THREADS'] = '1'; import torch",
    "fails.py": "def fail(): 1 / 0\nfail()",
    "broken.py": "def",
    "own/main.py": "".join(f"import {name}\n" for name in OWN_MODULES),
    **{f"own/{name}.py": "print('own', __name__)" for name in OWN_MODULES},
    "own/signal.py": "print('own', __name__)",
    "pipe.sh": "yes | head -1; exit 3",
    "launch": '#!/bin/sh\necho "$0" "$@"; trap',
    "bare": 'echo "$@"',
}
FOR_PYTHON = {
    "script": ["tools/self.py", "-m", "--help", "--except", "a b"],
    "module": ["-m", "tools.self", "a"],
    "folder": ["app", "a"],
    "archive": ["app.pyz"],
    "no suffix": ["no_suffix"],
    "code": ["-c", SELF, "a"],
    "standard input": ["-", "a"],
    "flag": ["-u", "tools/self.py"],
    "checkpoint at exit": ["checkpoint.py"],
    "workers": ["workers.py"],
    "threads": ["threads.py"],
    "traceback": ["fails.py"],
    "syntax error": ["broken.py"],
    "missing script": ["missing.py"],
    "exit code": ["-c", "raise SystemExit(7)"],
    "interrupt": ["-c", "import os, time; os.kill(os.getpid(), 2); time.sleep(9)"],
    "killed": ["-c", "import os; os.kill(os.getpid(), 15)"],
}
COMMANDS = {
    "path to bash": ["/bin/bash", "-c", "echo $0; trap; yes | head -1"],
    "python by name": ["python", "tools/self.py"],
    "executable": ["./launch", "a"],
    "pipe": ["bash", "pipe.sh"],
    "appended path": ["bash", "-c", "PYTHONPATH=$PYTHONPATH:own python tools/self.py"],
}


def copy_runner(site):
    """Of pointops, only what the runner needs. Its `torch` tells when it is imported."""
    for name in ("_pointops_startup.py", "pointops/run.py", "pointops/compat/__init__.py"):
        write_files(site, {name: (ROOT / name).read_text()})
    shutil.copytree(ROOT / "pointops/compat/_redirects", site / "pointops/compat/_redirects")
    launch, _ = (ROOT / "pointops/__init__.py").read_text().split("import typing")
    stubs = {
        "pointops/__init__.py": f"{launch}import torch\nready = True",
        "pointops/compat/knn_cuda.py": "__all__ = ['KNN']\nKNN = 'ours'",
        "pointops/compat/_shared/chamfer_extension.py": "__all__ = ['forward']\nforward = 'ours'",
        "torch.py": "import os\nif n := os.environ.get('OMP_NUM_THREADS'): print('threads', n)",
    }
    write_files(site, stubs)


def make_environment(python, folder):
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    return next(folder.glob("lib/python3.*/site-packages"))


@pytest.fixture(scope="module", params=PYTHONS)
def environment(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    site = make_environment(request.param, folder)
    copy_runner(site)
    shutil.copy(site / "pointops/compat/_redirects/startup/pointops.pth", site)
    return folder


@pytest.fixture
def start(environment, tmp_path):
    """Runs a command in a small project, and gives its exit code and output."""
    write_files(tmp_path, FILES)
    zipapp.create_archive(tmp_path / "app")
    for name in ("launch", "bare"):
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{environment}/bin:{os.defpath}", "LC_ALL": "C.UTF-8"}
    if cache := os.environ.get("PYTHONPYCACHEPREFIX"):
        variables["PYTHONPYCACHEPREFIX"] = cache

    def start(*command, folder=".", **more):
        options = {"cwd": tmp_path / folder, "env": variables | more, "input": SELF, "timeout": 60}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        return done.returncode, done.stdout, done.stderr

    return start


@pytest.mark.parametrize("case", FOR_PYTHON)
def test_a_program_runs_as_under_python(start, environment, case):
    python = f"{environment}/bin/python"
    plain = start(python, *FOR_PYTHON[case])
    assert start(python, *RUNNER, *FOR_PYTHON[case]) == plain
    codes = {"traceback": 1, "syntax error": 1, "missing script": 2, "exit code": 7}
    codes |= {"interrupt": -signal.SIGINT, "killed": -signal.SIGTERM}
    assert plain[0] == codes.get(case, 0)


@pytest.mark.parametrize("case", COMMANDS)
def test_a_command_runs_as_from_a_shell(start, case):
    plain = start(*COMMANDS[case])
    assert start("python", *RUNNER, *COMMANDS[case]) == plain
    assert plain[1]


def test_a_path_to_python_and_scripts_that_need_a_shell(start, environment):
    python = f"{environment}/bin/python"
    assert start("python", *RUNNER, python, "tools/self.py") == start(python, "tools/self.py")
    assert start("python", *RUNNER, "pipe.sh") == (3, "y\n", "")
    assert start("python", *RUNNER, "./bare", "a") == (0, "a\n", "")
    code, _, error = start("python", *RUNNER, "no-such-command")
    assert (code, error.count("\n"), "cannot run 'no-such-command'" in error) == (127, 1, True)


@pytest.mark.parametrize(
    ("flags", "before"),
    [
        (["-u", "-X", "utf8"], ["-u", "-X", "utf8", *RUNNER]),
        (["-Ou"], ["-Oum", "pointops.run"]),
        (["-I"], ["-I", "-mpointops.run"]),
    ],
)
def test_pythons_own_options_carry_over(start, flags, before):
    assert start("python", *before, "tools/self.py") == start("python", *flags, "tools/self.py")


def test_files_named_as_standard_modules_are_the_programs_own(start):
    expected = 0, "".join(f"own {name}\n" for name in OWN_MODULES), ""
    assert start("python", "main.py", folder="own") == expected
    assert start("python", *RUNNER, "main.py", folder="own") == expected


def test_without_the_runner_nothing_is_loaded(start):
    program = "import sys; print([name for name in sys.modules if 'pointops' in name])"
    assert start("python", "-c", program) == (0, "[]\n", "")


SHOW = "import knn_cuda; print(knn_cuda.KNN)"


def test_children_are_reached_whatever_their_path(start):
    script = f"export PYTHONPATH=./exp; python -c '{SHOW}'; python -I -c '{SHOW}'"
    assert start("python", *RUNNER, "bash", "-c", script) == (0, "ours\n" * 2, REPORT * 2)
    program = f"import os, pointops.compat; pointops.compat.install(); os.system({script!r})"
    assert start("python", "-c", program) == (0, "ours\n" * 2, "")


def test_workers_are_redirected_and_do_not_repeat_the_report(start, tmp_path):
    write_files(tmp_path, {"train.py": f"{SHOW}\nimport sys; sys.stdout.flush()\n{WORKERS}"})
    code, output, error = start("python", *RUNNER, "train.py")
    assert (code, output.count("ours"), error) == (0, 3, REPORT)


@pytest.mark.parametrize("option", [["--except", "knn_cuda"], ["--except=mmcv,knn_cuda"]])
def test_an_exception_reaches_children(start, option):
    code, _, error = start("python", *RUNNER, *option, "sh", "-c", f"python -c '{SHOW}'")
    assert (code, error.splitlines()[-1]) == (1, "ModuleNotFoundError: No module named 'knn_cuda'")


def test_find_loader_finds_an_extension(start):
    program = """
import importlib
print([importlib.find_loader(name) is not None for name in ("chamfer_3D", "json", "sys", "none")])
import chamfer_3D
print(chamfer_3D.forward)
"""
    assert start("python", *RUNNER, "-c", program)[:2] == (0, "[True, True, True, False]\nours\n")


def test_the_runner_as_torch_distributed_launch_starts_it(start):
    for program in (["tools/self.py"], ["-m", "tools.self"]):
        expected = start("python", *program, "--local-rank=1", "--flag")
        assert start("python", *RUNNER, "--local-rank=1", *program, "--flag") == expected


@pytest.mark.parametrize("first", ["torch", "pointops"])
def test_a_switch_calls_its_hook_in_children_when_it_is_safe(start, environment, tmp_path, first):
    """This copy of pointops is on PYTHONPATH, where Python reads no .pth file."""
    copy_runner(tmp_path / "copy")
    redirects = tmp_path / "copy/pointops/compat/_redirects"
    for name, line in {
        "options.py": "SWITCHES['hook'] = ''",
        "tables/__init__.py": "HOOKS.append(Hook('torch', 'hook:call', option='hook'))",
    }.items():
        (redirects / name).write_text(f"{(redirects / name).read_text()}{line}\n")
    hook = "import pointops\ndef call(module): print(module.__name__, pointops.ready)"
    write_files(tmp_path, {"copy/hook.py": hook, "copy/sitecustomize.py": "own = 1"})
    make_environment(environment / "bin/python", tmp_path / "bare_environment")
    python = "bare_environment/bin/python"
    program = f"import sitecustomize; print(sitecustomize.own); import {first}, torch, pointops"
    child = "sh", "-c", f"{python} -c '{program}'"
    path = {"PYTHONPATH": str(tmp_path / "copy")}
    assert start(python, *RUNNER, "--hook", *child, **path) == (0, "1\ntorch True\n", "")
    assert start(python, *RUNNER, *child, **path) == (0, "1\n", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "usage"),
        (["-m"], "usage"),
        (["--flag", "a.py"], "--flag is unknown"),
        (["--except"], "--except is unknown or incomplete"),
        (["--except", "torch-cluster", "a.py"], "not among the redirected.*torch_cluster"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(SystemExit, match=message):
        run.main(arguments)


def test_help(capsys):
    run.main(["--help"])
    assert "--except NAME" in capsys.readouterr().out


@pytest.mark.slow
def test_the_whole_of_pointops_under_the_runner(tmp_path):
    program = """
import os, sys
assert "torch" not in sys.modules
os.environ["OMP_NUM_THREADS"] = "1"
import torch
from torch.utils.cpp_extension import load
chamfer = load(name="chamfer_3D", sources=["chamfer3D.cu"])
print(torch.get_num_threads(), chamfer.forward(torch.ones(1, 1, 3), torch.zeros(1, 1, 3))[0].item())
"""
    write_files(tmp_path, {"tools/train.py": program, "queue.py": ""})
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    variables.pop("MKL_NUM_THREADS", None)
    command = [sys.executable, *RUNNER, "tools/train.py"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.stdout == "1 3.0\n", done.stderr


@pytest.mark.slow
def test_torchrun_under_the_runner(tmp_path):
    program = """
import importlib.util, os, sys
origin = importlib.util.find_spec("chamfer_3D").origin
sys.stdout.write(f"{os.environ['RANK']} {origin} {sys.argv[1:]}\\n")
"""
    write_files(tmp_path, {"show.py": program})
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = ["-m", "torch.distributed.run", *loopback, "--nproc-per-node=2"]
    command = [sys.executable, *RUNNER, *torchrun, "show.py", "--flag"]
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    lines = [f"{rank} pointops ['--flag']" for rank in range(2)]
    assert sorted(done.stdout.splitlines()) == lines, done.stderr
