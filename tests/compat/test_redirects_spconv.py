"""What programs find when they import spconv."""

from importlib import import_module

import pytest
import torch

from pointops.compat import install, spconv
from pointops.compat.spconv import constants

INSTALLED = {
    "spconv/__init__.py": "from .core import AlgoHint",
    "spconv/core.py": "AlgoHint = 7",
    "cumm/__init__.py": "",
    "cumm/tensorview/__init__.py": "from_numpy = 'theirs'",
}


def test_openpcdets_first_lines(checkout):
    install()
    names = checkout.run("""
import spconv
assert float(spconv.__version__[2:]) >= 2.2
spconv.constants.SPCONV_USE_DIRECT_TABLE = False
import spconv.pytorch as spconv
from spconv.pytorch import ops
base, test = spconv.conv.SparseConvolution, spconv.modules.is_spconv_module
layer = spconv.SubMConv3d(2, 4, 3)
""")
    assert isinstance(names["layer"], names["base"])
    assert names["test"](names["layer"])
    assert names["layer"].weight.shape == (4, 3, 3, 3, 2)
    assert import_module("spconv").SubMConv3d(2, 4, 3).weight.shape == (3, 3, 3, 2, 4)


def test_the_programs_own_switch_allows_tf32(checkout):
    install()
    assert not constants.allows_tf32()
    checkout.run("import spconv\nspconv.constants.SPCONV_ALLOW_TF32 = True")
    assert constants.allows_tf32()


@pytest.mark.cuda
def test_float32_is_full_unless_tf32_is_allowed(monkeypatch):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs TF32")
    layer = spconv.pytorch.SubMConv1d(32, 32, 3, bias=False).cuda()
    torch.nn.init.ones_(layer.weight)
    features = torch.full((1, 32), 1 + 2**-14, device="cuda")
    x = spconv.SparseConvTensor(features, features.new_zeros(1, 2).int(), [4], 1)
    assert layer(x).features[0, 0] == 32 + 2**-9
    monkeypatch.setattr(constants, "SPCONV_ALLOW_TF32", True)
    assert layer(x).features[0, 0] == 32


def test_a_published_spconv_is_replaced_and_cumm_is_left_alone(checkout):
    checkout.publish(INSTALLED)
    install()
    assert import_module("spconv.core").ConvAlgo is spconv.ConvAlgo
    assert not hasattr(import_module("spconv"), "AlgoHint")
    assert import_module("cumm.tensorview").from_numpy == "theirs"


def test_a_fork_keeps_even_its_unedited_modules(checkout):
    checkout.publish(INSTALLED)
    checkout.write({"spconv/__init__.py": "from .core import AlgoHint as forked"})
    install()
    assert import_module("spconv").forked == 7
    with pytest.raises(ModuleNotFoundError):
        import_module("spconv.pytorch")
