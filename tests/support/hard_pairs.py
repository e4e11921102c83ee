"""Pairs of clouds on which solvers for transport go wrong or slow."""

import torch


def clustered(size):
    return 10 * torch.eye(3)[torch.randint(3, (size,))] + 1e-4 * torch.randn(size, 3)


def hard_pairs(size):
    x, y = torch.rand(2, size, 3)
    balanced = clustered(size)
    cells = torch.randint(3, (size, 5)).float()

    def with_outliers(cloud, count, at):
        return torch.cat([cloud[count:], cloud[:count] + at])

    return {
        "near-identical": (x, x.flip(0) + 1e-6 * torch.randn(size, 3)),
        "one point moved": (x, with_outliers(x, 1, 1e-3)),
        "clusters": (clustered(size), clustered(size)),
        "balanced clusters": (balanced, balanced.round() + 1e-4 * torch.randn(size, 3)),
        "duplicates": (x[torch.randint(7, (size,))], x[torch.randint(7, (size,))]),
        "near-identical duplicates": tuple(
            x[torch.arange(size) % 3] + 1e-6 * torch.randn(size, 3) for _ in range(2)
        ),
        "duplicated bidders": (x[torch.randint(2, (size,))] * 3, y),
        "lattice": ((x * 4).round(), (y * 4).round()),
        "a lattice with one point moved": (cells, with_outliers(cells, 1, 1).remainder(3)),
        "a lattice with a shared outlier": tuple(
            torch.cat([(cloud[1:] * 2).round(), torch.full((1, 3), 1e12)]).roll(turn, 0)
            for turn, cloud in enumerate((x, y))
        ),
        "collapsed x": (x * 0, y),
        "collapsed y": (x, y * 1e-5),
        "both collapsed": (x * 0, y * 0 + 1),
        "a line": (x * torch.eye(3)[0], y * torch.eye(3)[0]),
        "an outlier": (with_outliers(x, 1, 1e6), y),
        "an outlier each": (with_outliers(x, 1, 1e6), with_outliers(y, 1, 1e6)),
        "unequal outliers": (with_outliers(x, 2, 1e4), with_outliers(y, 1, 1e4)),
        "far from the origin": (x + 1e4, y + 1e4),
        "far apart": (x, y + 1e3),
        "tiny": (x * 1e-17, y * 1e-17),
        "huge": (x * 1e17, y * 1e17),
    }
