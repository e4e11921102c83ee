"""The reductions in plain PyTorch, with a loop over the groups. Gradients flow through them."""

import itertools

import torch


def reduce_rows(rows, reduce):
    """The result for one group, and for an extreme the position of its winner, or -1."""
    if len(rows) == 0:
        return rows.sum(0, dtype=rows.dtype), torch.full(rows.shape[1:], -1)
    if reduce in ("sum", "mean"):
        return (rows.sum(0, dtype=rows.dtype) if reduce == "sum" else rows.mean(0)), None
    extreme = rows.amax(0) if reduce == "max" else rows.amin(0)
    first = ((rows == extreme) | rows.isnan()).byte().argmax(0)
    return rows.gather(0, first[None])[0], first


def reduce_groups(features, groups, reduce):
    """`groups` lists the rows of each. Returns the values, and for an extreme the rows that won."""
    values = [features[:0]]
    winners = [torch.empty(features[:0].shape, dtype=torch.int64)]
    for rows in groups:
        value, first = reduce_rows(features[rows], reduce)
        values.append(value[None])
        if reduce in ("max", "min"):
            winners.append((rows[first].long() if len(rows) else first)[None])
    return torch.cat(values), torch.cat(winners)


def softmax_groups(features, groups):
    shares = features.masked_fill(torch.tensor(True), 0)
    for rows in groups:
        shares[rows] = features[rows].softmax(0)
    return shares


def by_index(index, size):
    return [(index == group).nonzero()[:, 0] for group in range(size)]


def by_offsets(offsets):
    bounds = offsets.tolist()
    return [torch.arange(begin, end) for begin, end in itertools.pairwise(bounds)]


def by_query(idx):
    return [slots[slots >= 0] for slots in idx.flatten(0, -2)]
