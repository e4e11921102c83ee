"""Calls of compiled modules, whose callers allocate the results, and plain references for them."""

import torch

UNTOUCHED = -7


def on_device(device, function, *arguments):
    """Makes a call on the device, and copies what it wrote back to the arguments."""
    moved = [a.to(device, copy=True) if torch.is_tensor(a) else a for a in arguments]
    result = function(*moved)
    for argument, written in zip(arguments, moved, strict=True):
        if torch.is_tensor(argument):
            argument.copy_(written)
    if isinstance(result, list):
        return [part.cpu() for part in result]
    return result.cpu() if torch.is_tensor(result) else result


def ints(*shape, value=UNTOUCHED):
    return torch.full(shape, value, dtype=torch.int32)


def floats(*shape, value=UNTOUCHED):
    return torch.full(shape, float(value))


def squared_distances(queries, points):
    return (queries[..., None, :] - points[..., None, :, :]).square().sum(-1)


def ball(query, points, radius, nsample):
    hits = (squared_distances(query[None], points)[0] < radius**2).nonzero()[:, 0].tolist()
    return (hits + hits[:1] * nsample)[:nsample]


def farthest(points, count):
    chosen = [0]
    while len(chosen) < count:
        chosen.append(int(squared_distances(points, points[chosen]).amin(1).argmax()))
    return chosen


def gradient(function, features, grad):
    return torch.autograd.functional.vjp(function, features, grad)[1]
