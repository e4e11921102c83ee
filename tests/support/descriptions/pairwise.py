"""Distances and scores between whole sets of clouds."""

from dataclasses import astuple

import torch

from pointops import metrics

from ._description import Call, Description
from ._draw import never_negative


def generative_scores(samples, references, **options):
    return torch.tensor(astuple(metrics.generative_scores(samples, references, **options)))


def two_sets(batch, size):
    """Clouds without points would be an error."""
    return {"samples": torch.rand(batch, size + 1, 3), "references": torch.rand(2, size + 2, 3)}


def random_sets(draw, least=0):
    distance = draw.choice(["chamfer", "approx_emd", "certified_emd"])
    dims = draw.choice([1, 2, 3, 3, 3, 4, 5])
    most = 5000 if distance == "chamfer" and dims in (2, 3, 4) else 300
    n = draw.size(most, 1)
    m = n if distance == "certified_emd" and draw.chance(0.5) else draw.size(most, 1)
    inputs = {
        "samples": draw.points(draw.size(4, least), n, dims),
        "references": draw.points(draw.size(4, least), m, dims),
    }
    return inputs, {"distance": distance, "squared": draw.chance(0.5)}


def fuzz_pairwise(draw):
    return Call(*random_sets(draw), never_negative)


def fuzz_generative_scores(draw):
    def check(scores):
        never_negative(scores)
        assert not (scores[1:] > 1).any()

    return Call(*random_sets(draw, least=1), check)


def jsd(samples, references, **options):
    return torch.tensor(metrics.jsd(samples, references, **options))


def mostly_in_the_cube(clouds):
    """The first tenth of each cloud stays where it is, and so does whatever is not finite."""
    stays = (torch.arange(clouds.shape[1]) < clouds.shape[1] // 10)[:, None] | ~clouds.isfinite()
    return torch.where(stays, clouds, (clouds - 0.5).clamp(-0.5, 0.5))


def fuzz_jsd(draw):
    def check(divergence):
        is_finite = all(clouds.isfinite().all() for clouds in inputs.values())
        assert 0 <= divergence <= 1 if is_finite else divergence.isnan()

    inputs = {
        name: mostly_in_the_cube(draw.points(draw.size(4, 1), draw.size(300, 1), 3))
        for name in ("samples", "references")
    }
    return Call(inputs, {"resolution": draw.randint(3, 20)}, check)


OPS = {
    "jsd": Description(jsd, make=None, fuzz=fuzz_jsd),
    "pairwise": Description(metrics.pairwise, make=two_sets, fuzz=fuzz_pairwise),
    "generative_scores": Description(generative_scores, make=None, fuzz=fuzz_generative_scores),
}
