"""Distances between two sets of clouds, and the scores of generative models that use them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
import torch.distributed as dist
from torch import Tensor

from pointops._dispatch.arguments import check_type
from pointops._ops._shared.clouds import widened
from pointops._ops.pairwise import pairwise_op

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


_UNKNOWN = GenerativeScores(torch.nan, torch.nan, torch.nan)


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
        (S, R), with no gradient. An entry is NaN if either cloud has a point that is not finite, or
        if "certified_emd" could not prove it. Clouds without points are an error.

    Examples:
        >>> samples = torch.tensor([[[0.0]], [[1]]])  # Two clouds of one point.
        >>> references = torch.tensor([[[0.0]], [[3]]])
        >>> pointops.metrics.pairwise(samples, references).tolist()
        [[0.0, 18.0], [2.0, 8.0]]
    """
    check_type("samples", samples, "Tensor")
    check_type("references", references, "Tensor")
    mirrored = samples is references and distance != "approx_emd"
    samples, references = widened(samples.detach(), references.detach())
    rank, ranks = (0, 1) if group is None else (group.rank(), group.size())

    def solve(part: int, parts: int) -> Tensor:
        others = None if mirrored else references
        table: Tensor = pairwise_op(samples, others, distance, squared, tolerance, part, parts)
        return table

    if progress and rank == 0 and samples.dim() == references.dim() == 3:
        rows, columns = len(samples), len(references)
        pairs = rows * (rows + 1) // 2 if mirrored else rows * columns
        steps = _steps_of_a_bar(pairs // ranks, rows + columns, distance, samples.is_cuda)
        # The first rank's chunks are split further, which leaves the other ranks' as they are.
        table = _sum_with_a_bar(lambda i: solve(i * ranks, steps * ranks), steps, pairs, distance)
    else:
        table = solve(rank, ranks)
    if group is not None:
        dist.all_reduce(table, group=group)
    return table


def _steps_of_a_bar(pairs: int, clouds: int, distance: Distance, on_cuda: bool) -> int:
    """Each step sorts the clouds again, so it needs enough pairs to hide that and fill a GPU."""
    to_hide_sorting = clouds * 16 if distance == "chamfer" else clouds // 8
    return min(1 + pairs // max(to_hide_sorting, 1024 if on_cuda else 32), 100)


def _sum_with_a_bar(solve: Callable[[int], Tensor], steps: int, pairs: int, name: str) -> Tensor:
    from tqdm.auto import tqdm  # It takes longer to import than all of pointops.

    with tqdm(desc=name, total=pairs, unit="pair") as bar:
        table = solve(0)
        for step in range(1, steps + 1):
            if table.is_cuda:
                torch.cuda.current_stream(table.device).synchronize()
            bar.update(pairs * step // steps - bar.n)
            if step < steps:
                table += solve(step)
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

    Ties go to the lowest index, references first. If any distance is NaN, all three are.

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
    if across.isnan().any():
        return _UNKNOWN
    among_references, among_samples = closest_within(references), closest_within(samples)
    if torch.cat([among_references, among_samples]).isnan().any():
        return _UNKNOWN
    to_reference, closest = across.min(1)
    to_sample = across.amin(0)
    in_own_set = torch.cat([among_references <= to_sample, among_samples < to_reference])
    return GenerativeScores(
        mmd=to_sample.mean().item(),
        cov=closest.unique().numel() / len(references),
        one_nna=int(in_own_set.sum()) / len(in_own_set),
    )
