"""Every public call documents its shapes, and has an example that gives what it shows."""

import dataclasses
import doctest
import inspect
import re
from pathlib import Path

import pytest
import torch

import pointops

PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (pointops, pointops.metrics, pointops.nn)
    for name in module.__all__
    if callable(value := getattr(module, name))
}
CALLS = {
    name: value
    for name, value in PUBLIC.items()
    if not (hasattr(value, "_fields") or dataclasses.is_dataclass(value))  # Results.
}
SHAPE = r"\((\.\.\.|total|[A-Z]\w*( \+ 1)?),"


@pytest.mark.parametrize("name", CALLS)
def test_the_example_of(name):
    _, heading, text = CALLS[name].__doc__.partition("Examples:\n")
    assert heading
    names = {"torch": torch, "pointops": pointops}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    assert any(step.want for step in example.examples)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0


@pytest.mark.parametrize("name", CALLS)
def test_the_shapes_of(name):
    call = CALLS[name]
    text, signature = inspect.getdoc(call), inspect.signature(call)
    for argument in signature.parameters.values():
        if "Tensor" in str(argument.annotation) and argument.default is argument.empty:
            described = re.search(rf"^    {argument.name}: .*(\n        .*)*", text, re.MULTILINE)
            assert described, argument.name
            assert re.search(f"{SHAPE}|Shaped as", described[0]), argument.name
    if inspect.isfunction(call):
        assert "\nReturns:\n" in text
    if "Tensor" in str(signature.return_annotation):
        assert re.search(SHAPE, text.partition("Returns:")[2].partition("Examples:")[0])


def test_the_reference_lists_every_public_name():
    page = Path(__file__).parents[2] / "docs" / "api.md"
    listed = re.findall(r"^::: (\S+)$", page.read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(PUBLIC)
