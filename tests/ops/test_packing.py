import pytest
import torch
from support import assert_trips_on_the_gpu

import pointops


def test_a_packed_list_goes_straight_into_an_op(device):
    clouds = [torch.rand(size, 3, device=device) for size in (5, 0, 9)]
    rows, offsets = pointops.pack(clouds)
    assert (offsets.tolist(), offsets.device) == ([0, 5, 5, 14], rows.device)
    idx = pointops.knn(rows, rows, 2, x_offsets=offsets, y_offsets=offsets).idx
    assert idx[5:].equal(pointops.knn(clouds[2], clouds[2], 2).idx + 5)
    assert pointops.cloud_indices(offsets, len(rows)).tolist() == [0] * 5 + [2] * 9


def test_labels_are_packed_too(device):
    labels = [torch.tensor(values, device=device) for values in ([7], [8, 9])]
    assert [part.tolist() for part in pointops.pack(labels)] == [[7, 8, 9], [0, 1, 3]]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.torchscript
def test_a_trace_follows_the_sizes():
    def clouds_of(*clouds):
        rows, offsets = pointops.pack(clouds)
        return pointops.cloud_indices(offsets, rows.shape[0])

    traced = torch.jit.trace(clouds_of, (torch.rand(2, 3), torch.rand(4, 3)))
    assert traced(torch.rand(3, 3), torch.rand(1, 3)).tolist() == [0, 0, 0, 1]


CLOUD = torch.zeros(2, 3)


@pytest.mark.parametrize(
    ("clouds", "error", "message"),
    [
        (CLOUD, TypeError, "clouds must be a list of tensors, got Tensor"),
        ([], ValueError, "clouds must hold at least one"),
        ([CLOUD, CLOUD.numpy()], TypeError, r"clouds\[1\] must be a tensor, got ndarray"),
        ([CLOUD, CLOUD.long()], TypeError, "same dtype, got torch.float32 and torch.int64"),
        ([CLOUD, CLOUD.to("meta")], ValueError, "same device, got cpu and meta"),
        ([CLOUD, CLOUD.T], ValueError, r"only in N, got \(2, 3\) and \(3, 2\)"),
        ([CLOUD[0, 0]], ValueError, r"clouds must have shapes \(N, ...\)"),
    ],
)
def test_bad_clouds(clouds, error, message):
    with pytest.raises(error, match=message):
        pointops.pack(clouds)


@pytest.mark.parametrize(
    ("offsets", "total", "error", "message"),
    [
        ([0.0, 2], 2, TypeError, "offsets must be torch.int32 or torch.int64"),
        ([[0, 2]], 2, ValueError, r"offsets must have shape \(B \+ 1,\)"),
        ([0, 2], 2.0, TypeError, "total must be an int"),
        ([0, 2], -2, ValueError, "total must not be negative"),
        ([0, 2], 10**30, ValueError, "total must fit"),
        ([0, 2], 10**15, ValueError, "offsets must rise from 0 to total"),
        ([2, 5], 5, ValueError, "offsets must rise from 0 to total"),
        ([0, 4, 2, 5], 5, ValueError, "offsets must rise from 0 to total"),
    ],
)
def test_bad_offsets(offsets, total, error, message):
    with pytest.raises(error, match=message):
        pointops.cloud_indices(torch.tensor(offsets), total)


@pytest.mark.cuda
@pytest.mark.slow
def test_bad_offsets_trip_on_the_gpu():
    assert_trips_on_the_gpu("cloud_indices(torch.tensor([2, 5]), 5)", "must rise from 0 to total")
