"""The examples in the docstrings give what they show."""

import doctest

import pytest
import torch

import pointops

WITH_EXAMPLES = {
    name: value
    for module in (pointops, pointops.metrics)
    for name in module.__all__
    if ">>>" in ((value := getattr(module, name)).__doc__ or "")
}


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_of(name):
    names = {"torch": torch, "pointops": pointops, name: WITH_EXAMPLES[name]}
    example = doctest.DocTestParser().get_doctest(WITH_EXAMPLES[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted > 0
    assert failed == 0
