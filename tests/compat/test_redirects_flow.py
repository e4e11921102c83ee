"""The imports of the flow, stereo and SLAM projects give the adapters."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# DPVO and RAFT unbuilt, and a stand-in for a built droid_backends.
CHECKOUT = {
    "dpvo/__init__.py": "",
    "dpvo/net.py": "from . import altcorr",
    "dpvo/altcorr/__init__.py": "raise RuntimeError('the original ran')",
    "alt_cuda_corr/setup.py": "",
    "corr.py": "CorrBlock = 'theirs'",
    "droid_backends.py": "ba = altcorr_forward = 'theirs'",
}

PROGRAM = """
import pointops.compat
pointops.compat.install()

import alt_cuda_corr, corr, corr_sampler, cuda_corr, droid_backends
from dpvo.net import altcorr
from pointops.compat import dpvo, droid, raft

for way in ("forward", "backward"):
    assert getattr(alt_cuda_corr, way) is getattr(raft, f"alt_cuda_corr_{way}")
    assert getattr(corr_sampler, way) is getattr(raft, f"corr_sampler_{way}")
    assert getattr(cuda_corr, way) is getattr(dpvo, f"corr_{way}")
    assert getattr(cuda_corr, f"patchify_{way}") is getattr(dpvo, f"patchify_{way}")
    for name in (f"altcorr_{way}", f"corr_index_{way}"):
        assert getattr(droid_backends, name) is getattr(droid, name)
assert (altcorr.corr, altcorr.patchify) == (dpvo.corr, dpvo.patchify)
assert corr.CorrBlock == droid_backends.ba == "theirs"
"""


@pytest.mark.slow
def test_a_checkout_gets_the_adapters_and_keeps_the_rest(tmp_path):
    for name, text in CHECKOUT.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    path = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
