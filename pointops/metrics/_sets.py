"""Distances between two sets of clouds, and the scores of generative models made of them."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.distributed as dist
from torch import Tensor

from pointops import _onnx
from pointops._dispatch.arguments import check_type
from pointops._dispatch.extension import _C
from pointops._ops._shared.clouds import widened

Distance = Literal["chamfer", "approx_emd", "certified_emd"]


@dataclass(frozen=True)
class GenerativeScores:
    """How well generated clouds stand for real ones."""

    mmd: float
    """The mean distance from a reference to its closest sample. Lower is better."""
    cov: float
    """The share of references that are some sample's closest. Higher is better."""
    one_nna: float
    """The share of all clouds whose closest other cloud is of their own set. 0.5 is best."""


def pairwise(
    samples: Tensor,
    references: Tensor,
    *,
    distance: Distance = "chamfer",
    squared: bool = True,
    tolerance: float = 0.01,
    group: "dist.ProcessGroup | None" = None,
    progress: bool = False,
) -> Tensor:
    """The distance between every sample and every reference.

    Args:
        samples: (S, N, D).
        references: (R, M, D). Passing `samples` itself halves the work, except for "approx_emd".
        distance: Entry [s, r] is `chamfer_distance`, `approx_emd` or `certified_emd` of
            `references[r]` and `samples[s]`, in that order.
        squared: Passed to that function.
        tolerance: Passed to `certified_emd`.
        group: Its ranks share the work. Each passes the same clouds and gets the whole result.
        progress: Whether to show a progress bar, on the group's first rank.

    Returns:
        (S, R), with no gradient.

    Examples:
        >>> samples = torch.tensor([[[0.0]], [[1]]])  # Two clouds of one point.
        >>> references = torch.tensor([[[0.0]], [[3]]])
        >>> pointops.metrics.pairwise(samples, references).tolist()
        [[0.0, 18.0], [2.0, 8.0]]
    """
    from tqdm.auto import tqdm  # It takes longer to import than all of pointops.

    if _onnx.is_exporting():  # The scorer is no `Op`: a trace would freeze its results.
        raise _onnx.refusal("pairwise")
    check_type("samples", samples, "Tensor")
    check_type("references", references, "Tensor")
    check_type("distance", distance, "str")
    check_type("squared", squared, "bool")
    check_type("tolerance", tolerance, "float")
    mirrored = samples is references and distance != "approx_emd"
    samples, references = widened(samples.detach(), references.detach())
    scorer = _C.pair_scorer(references, samples, distance, squared, tolerance)
    count = len(samples)
    pairs = count * (count + 1) // 2 if mirrored else count * len(references)
    rank, ranks = (0, 1) if group is None else (group.rank(), group.size())

    table = samples.new_zeros(count, len(references))
    shown = progress and rank == 0
    step = scorer.chunk_size() * ranks
    with tqdm(desc=distance, total=pairs, unit="pair", disable=not shown) as bar:
        for first in range(0, pairs, step):
            end = min(first + step, pairs)
            numbers = torch.arange(min(first + rank, end), end, ranks, device=table.device)
            rows, columns = numbers % count, numbers // count
            if mirrored:
                columns = (rows + columns) % count  # Half of the wrapped diagonals hold every pair.
            scores = scorer.score(columns.int(), rows.int())
            table[rows, columns] = scores
            if mirrored:
                table[columns, rows] = scores
            if shown and table.is_cuda:
                torch.cuda.current_stream(table.device).synchronize()
            bar.update(end - first)
    if group is not None:
        dist.all_reduce(table, group=group)
    return table


def generative_scores(
    samples: Tensor,
    references: Tensor,
    *,
    distance: Distance = "chamfer",
    squared: bool = True,
    tolerance: float = 0.01,
    group: "dist.ProcessGroup | None" = None,
    progress: bool = False,
) -> GenerativeScores:
    """MMD, COV and 1-NNA, from `pairwise` distances. It takes the same arguments.

    Ties go to the lowest index, references first. With a point that is not finite, all are NaN.

    Args:
        samples: (S, N, D), the generated clouds.
        references: (R, M, D), the real ones.

    Returns:
        `mmd`, `cov` and `one_nna`, as floats.

    Examples:
        >>> samples = torch.tensor([[[0.0]], [[1]]])  # Two clouds of one point.
        >>> references = torch.tensor([[[0.0]], [[3]]])
        >>> pointops.metrics.generative_scores(samples, references)
        GenerativeScores(mmd=4.0, cov=0.5, one_nna=0.0)
    """

    def table(rows: Tensor, columns: Tensor) -> Tensor:
        return pairwise(
            rows,
            columns,
            distance=distance,
            squared=squared,
            tolerance=tolerance,
            group=group,
            progress=progress,
        )

    def closest_within(clouds: Tensor) -> Tensor:
        return table(clouds, clouds).fill_diagonal_(torch.inf).amin(1)

    across = table(samples, references)
    if across.numel() == 0:
        raise ValueError(
            "samples and references must each hold a cloud, got {} and {}".format(*across.shape)
        )
    if samples.shape[1] == 0 or references.shape[1] == 0:
        raise ValueError(
            "the clouds of samples and references must hold points, got "
            f"{samples.shape[1]} and {references.shape[1]} in each"
        )
    if across.isnan().any():
        return GenerativeScores(torch.nan, torch.nan, torch.nan)
    to_reference, closest = across.min(1)
    to_sample = across.amin(0)
    at_home = torch.cat(
        [closest_within(references) <= to_sample, closest_within(samples) < to_reference]
    )
    return GenerativeScores(
        mmd=to_sample.mean().item(),
        cov=closest.unique().numel() / len(references),
        one_nna=int(at_home.sum()) / len(at_home),
    )
