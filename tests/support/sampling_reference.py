"""Farthest-point sampling as the textbook has it, and clouds that are hard for anything faster."""

import ctypes
import ctypes.util

import numpy as np
import torch


def _fused_multiply_add(name, c_type):
    function = ctypes.CDLL(ctypes.util.find_library("m"))[name]
    function.argtypes, function.restype = [c_type] * 3, c_type
    return function


_FMA = {
    "float32": _fused_multiply_add("fmaf", ctypes.c_float),
    "float64": _fused_multiply_add("fma", ctypes.c_double),
}


def squared_lengths(differences):
    """The squared length of each column of (D, N), by the C library's fused multiply-adds."""
    fma = _FMA[differences.dtype.name]
    sums = [0.0] * differences.shape[1]
    for axis in differences.tolist():
        sums = list(map(fma, axis, axis, sums))
    return np.array(sums, differences.dtype)


@np.errstate(all="ignore")
def one_at_a_time(cloud, count, start=None):
    """(dist, idx) for one cloud (N, D).

    A call to C for every pair would take minutes. So plain arithmetic, with a margin for its
    rounding, first rules out the points that a pick leaves as they are. It works on halved
    differences, so that it overflows only where the exact sum is far out of range.
    """
    axes = np.ascontiguousarray(cloud.detach().cpu().numpy().T)
    limits, slack = np.finfo(axes.dtype), 4 * len(axes)
    finite = np.isfinite(axes).all(0)
    nearest = np.where(finite, np.inf, -1).astype(axes.dtype)  # A -1 is never picked.
    bounds = np.where(finite, limits.max / 2, -1).astype(axes.dtype)
    dist, idx = np.zeros(count, axes.dtype), np.full(count, -1)

    for step in range(min(count, finite.sum())):
        pick = start if step == 0 and start is not None and finite[start] else nearest.argmax()
        dist[step], idx[step] = nearest[pick], pick
        nearest[pick] = bounds[pick] = -1

        differences = axes - axes[:, pick, None]
        close = np.flatnonzero(np.square(differences * 0.5).sum(0) <= bounds)
        lowered = nearest[close] = np.minimum(
            nearest[close], squared_lengths(differences[:, close])
        )
        quarter = np.minimum(lowered, limits.max) / 4
        margin = slack * (limits.eps * quarter + limits.smallest_subnormal)
        bounds[close] = np.where(lowered > 0, quarter + margin, -1)
    return torch.from_numpy(dist), torch.from_numpy(idx)


def _uniform(rng, shape, limits):
    return rng.random(shape)


def _sphere(rng, shape, limits):
    """A sphere around the first point, so that only rounding tells the distances apart."""
    points = rng.standard_normal(shape)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    points[:1] = 0
    return points


def _duplicates(rng, shape, limits):
    distinct = rng.random((shape[0] // rng.choice([2, 10, 300]) + 1, shape[1]))
    return distinct[rng.integers(len(distinct), size=shape[0])]


def _one_place(rng, shape, limits):
    return np.full(shape, 0.3)


def _ordered_lattice(rng, shape, limits):
    side = int(shape[0] ** (1 / shape[1])) + 1
    return np.arange(shape[0])[:, None] // float(side) ** np.arange(shape[1]) % side


def _shuffled_lattice(rng, shape, limits):
    return rng.permutation(_ordered_lattice(rng, shape, limits))


def _line(rng, shape, limits):
    return np.arange(shape[0])[:, None] * rng.integers(1, 3, shape[1])


def _clusters(rng, shape, limits):
    """Clusters from 1e-12 to 1e6 across, each a hundred times its size from the origin."""
    scales = np.logspace(-12, 6, 7)[:, None]
    centres = 100 * scales * rng.standard_normal((len(scales), shape[1]))
    which = rng.integers(len(scales), size=shape[0])
    return centres[which] + scales[which] * rng.standard_normal(shape)


def _geometric(rng, shape, limits):
    """Ever denser towards the origin, so that few picks are independent of each other."""
    return 2 ** rng.uniform(-50, 50, (shape[0], 1)) * rng.standard_normal(shape)


def _far_away(rng, shape, limits):
    """So far from the origin that rounding puts the points on a coarse lattice."""
    return rng.random(shape) + 0.02 / float(limits.eps)


def _overflow(rng, shape, limits):
    """The first picks are infinitely far apart, and the later ones are not."""
    return rng.random(shape) * 4 * float(limits.max) ** 0.5


def _huge(rng, shape, limits):
    """Every distance overflows, and so do many differences."""
    return rng.uniform(-1, 1, shape) * float(limits.max)


def _underflow(rng, shape, limits):
    """Distances are subnormal, and those of close points are 0."""
    return rng.random(shape) * 8 * float(limits.smallest_subnormal) ** 0.5


def _not_finite(rng, shape, limits):
    points = rng.random(shape)
    broken = np.flatnonzero(rng.random(shape[0]) < rng.choice([0.02, 0.5, 0.98]))
    axes = rng.integers(shape[1], size=len(broken))
    points[broken, axes] = rng.choice([np.nan, np.inf, -np.inf], len(broken))
    return points


KINDS = {
    make.__name__[1:]: make
    for make in (
        *(_uniform, _sphere, _duplicates, _one_place, _ordered_lattice, _shuffled_lattice, _line),
        *(_clusters, _geometric, _far_away, _overflow, _huge, _underflow, _not_finite),
    )
}


def cloud_of(kind, size, dims=3, dtype=torch.float32, seed=0):
    limits = np.finfo(np.float32 if dtype == torch.float32 else np.float64)
    points = KINDS[kind](np.random.default_rng(seed), (size, dims), limits)
    return torch.from_numpy(points.astype(limits.dtype))
