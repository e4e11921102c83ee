import dataclasses
import math
import os

import pytest
import torch
import torch.distributed as dist
from support import Recorder, assert_near, assert_same

import pointops
from pointops.metrics import GenerativeScores, _sets, generative_scores, pairwise

LOSSES = {
    "chamfer": pointops.chamfer_distance,
    "approx_emd": pointops.approx_emd,
    "certified_emd": pointops.certified_emd,
}
EACH_DISTANCE = pytest.mark.parametrize("distance", LOSSES)


def cloud_set(count, size, dims=3, device="cpu"):
    return (torch.rand(count, size, dims) * (0.5 + torch.rand(count, 1, dims))).to(device)


def pair_by_pair(samples, references, distance, squared=True):
    rows = [
        LOSSES[distance](
            references, sample.expand(len(references), -1, -1), squared=squared, reduction="none"
        )
        for sample in samples
    ]
    return torch.stack(rows)


@EACH_DISTANCE
@pytest.mark.parametrize("squared", [True, False])
@pytest.mark.parametrize(("size", "dims"), [(20, 3), (300, 2), (150, 9)])
def test_entries_are_the_losses(device, dtype, distance, squared, size, dims):
    samples = cloud_set(3, size, dims, device).to(dtype).requires_grad_()
    references = cloud_set(5, size + 7 * (distance != "certified_emd"), dims, device).to(dtype)
    table = pairwise(samples, references, distance=distance, squared=squared)
    assert (table.dtype, table.requires_grad) == (dtype, False)
    assert_near(table, pair_by_pair(samples, references, distance, squared), 1e-4)


@pytest.mark.parametrize("distance", ["chamfer", "approx_emd"])
@pytest.mark.parametrize("counts", [(1, 3), (3, 2)])
def test_large_clouds_in_sets_of_unequal_size(device, distance, counts):
    samples, references = (
        cloud_set(counts[0], 4500, 3, device),
        cloud_set(counts[1], 600, 3, device),
    )
    table = pairwise(samples, references, distance=distance)
    assert_near(table, pair_by_pair(samples, references, distance), 1e-4)


@EACH_DISTANCE
def test_more_pairs_than_one_chunk_holds(device, distance):
    count = 60 if device == "cpu" else 260  # A chunk holds 2,428 such pairs, or 58,255 on CUDA.
    samples, references = cloud_set(count, 4, 3, device), cloud_set(count + 1, 4, 3, device)
    table = pairwise(samples, references, distance=distance)
    assert_near(table, pair_by_pair(samples, references, distance), 1e-4)


@EACH_DISTANCE
@pytest.mark.parametrize("count", [1, 2, 5, 6])
def test_a_set_against_itself(device, distance, count, capsys):
    clouds = cloud_set(count, 40, 3, device)
    table = pairwise(clouds, clouds, distance=distance, progress=True)
    tolerance = 0.01 if distance == "certified_emd" else 1e-5
    assert_near(table, pair_by_pair(clouds, clouds, distance), tolerance)
    pairs = count**2 if distance == "approx_emd" else count * (count + 1) // 2
    assert f"{pairs}/{pairs}" in capsys.readouterr().err


@pytest.mark.parametrize("distance", ["chamfer", "approx_emd"])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_progress_bar_of_several_steps_changes_nothing(device, distance, mirrored, capsys):
    count = 90 if device == "cpu" else 360  # More than one chunk.
    samples = cloud_set(count, 4, 3, device)
    references = samples if mirrored else cloud_set(count - 10, 5, 3, device)
    with Recorder() as recorder:
        table = pairwise(samples, references, distance=distance, progress=True)
    assert len(recorder.calls) > 1
    assert "100%" in capsys.readouterr().err
    assert_same(table, pairwise(samples, references, distance=distance))


@pytest.mark.parametrize("table", [0, 1, 2], ids=["across", "references", "samples"])
def test_one_unproven_distance_makes_the_scores_nan(monkeypatch, table):
    """`pairwise` gives NaN for a pair that the certified solver gives up on."""
    spoilt = iter([number == table for number in range(3)])

    def with_a_failure(*sets, **options):
        found = pairwise(*sets, **options)
        if next(spoilt):
            found[0, 1] = torch.nan
        return found

    monkeypatch.setattr(_sets, "pairwise", with_a_failure)
    scores = generative_scores(cloud_set(3, 9), cloud_set(4, 9), distance="certified_emd")
    assert all(map(math.isnan, dataclasses.astuple(scores)))


@EACH_DISTANCE
def test_types_layouts_and_empty_sets(device, distance, capsys):
    clouds = cloud_set(4, 30, 3, device).half()
    expected = pairwise(clouds.float(), clouds[:2].float(), distance=distance)
    assert_same(pairwise(clouds.mT.contiguous().mT, clouds[:2], distance=distance), expected)
    assert pairwise(clouds[:0], clouds, distance=distance).shape == (0, 4)
    assert pairwise(clouds, clouds[:0], distance=distance).shape == (4, 0)
    assert capsys.readouterr().err == ""


@EACH_DISTANCE
def test_a_non_finite_cloud_spoils_its_row_and_the_scores(device, distance):
    samples, references = cloud_set(3, 30, 3, device), cloud_set(2, 30, 3, device)
    samples[1, 4, 0] = torch.inf
    spoilt = pairwise(samples, references, distance=distance).isnan()
    assert spoilt.tolist() == [[False, False], [True, True], [False, False]]
    scores = generative_scores(samples, references, distance=distance)
    assert all(map(math.isnan, dataclasses.astuple(scores)))


def single_points(*places):
    return torch.tensor(places, dtype=torch.float32).view(-1, 1, 1)


def test_scores_of_an_example():
    samples, references = single_points(1, 2, 20), single_points(0, 10, 11, 30)
    scores = generative_scores(samples, references, distance="certified_emd", squared=False)
    # Sample 1 is as close to reference 0 as to sample 2, and references come first.
    assert scores == GenerativeScores(mmd=(1 + 8 + 9 + 10) / 4, cov=2 / 4, one_nna=3 / 7)


@EACH_DISTANCE
def test_scores_follow_their_definitions(device, distance):
    samples, references = cloud_set(9, 30, 3, device), cloud_set(7, 30, 3, device)
    across = pair_by_pair(samples, references, distance)
    within = [pair_by_pair(clouds, clouds, distance) for clouds in (references, samples)]
    table = torch.cat([torch.cat([within[0], across.T], 1), torch.cat([across, within[1]], 1)])
    nearest = table.fill_diagonal_(torch.inf).argmin(1).tolist()
    scores = generative_scores(samples, references, distance=distance)
    assert scores.mmd == pytest.approx(across.amin(0).mean().item(), 1e-4)
    assert scores.cov == len(set(across.argmin(1).tolist())) / 7
    assert scores.one_nna == sum((i < 7) == (j < 7) for i, j in enumerate(nearest)) / 16


def everything(samples, references, group=None):
    many = torch.cat([samples, references]).view(-1, 5, 3)  # Each rank gets two chunks of pairs.
    return [
        (
            generative_scores(samples, references, distance=distance, group=group),
            pairwise(samples[:1], references[:1], distance=distance, group=group).tolist(),
            pairwise(samples, samples, distance=distance, group=group).tolist(),
            pairwise(many, many, distance=distance, group=group, progress=True).tolist(),
        )
        for distance in LOSSES
    ]


def as_one_rank(rank, store, sets, expected):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    assert everything(*sets, dist.group.WORLD) == expected
    dist.barrier()
    os._exit(0)  # In PyTorch 2.6, destroying a Gloo group right after using it can deadlock.


@pytest.mark.slow
def test_two_ranks_give_what_one_does(tmp_path):
    sets = cloud_set(7, 50), cloud_set(5, 50)
    torch.multiprocessing.spawn(as_one_rank, (tmp_path / "store", sets, everything(*sets)), 2)


@pytest.mark.parametrize("call", [pairwise, generative_scores])
def test_bad_arguments(call):
    clouds = cloud_set(2, 5)
    for error, message, wrong in [
        (TypeError, "samples must be a tensor, got list", {"samples": []}),
        (TypeError, "same dtype", {"samples": clouds.double()}),
        (TypeError, "distance must be a string, got NoneType", {"distance": None}),
        (ValueError, "distance must be 'chamfer', .* got 'emd'", {"distance": "emd"}),
        (ValueError, r"samples must have shape \(S, N, D\)", {"samples": clouds[0]}),
        (ValueError, r"references must have shape \(R, M, D\)", {"references": clouds[..., :2]}),
        (ValueError, "tolerance must be positive", {"distance": "certified_emd", "tolerance": 0}),
    ]:
        with pytest.raises(error, match=message):
            call(**{"samples": clouds, "references": clouds} | wrong)


def test_an_empty_set_has_no_scores():
    with pytest.raises(ValueError, match="must each hold a cloud, got 0 and 2"):
        generative_scores(cloud_set(0, 5), cloud_set(2, 5))


@EACH_DISTANCE
@pytest.mark.parametrize("call", [pairwise, generative_scores])
@pytest.mark.parametrize(("n", "m"), [(0, 0), (0, 5), (5, 0)])
def test_empty_clouds_are_refused(distance, call, n, m):
    with pytest.raises(ValueError, match=f"must hold points, got {n} and {m} in each"):
        call(torch.rand(2, n, 3), torch.rand(2, m, 3), distance=distance)


@pytest.mark.parametrize("function", [pairwise, generative_scores])
def test_transposed_sets_get_a_warning(device, function):
    with pytest.warns(UserWarning, match="3 points of 2048 dimensions, got samples of shape"):
        function(*torch.rand(2, 4, 3, 2048, device=device))
