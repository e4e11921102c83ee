import pytest
import torch
from support import assert_near, example_pair, random_pair, reference

from pointops import metrics

EXAMPLE = {
    metrics.cd_l1: 1.416667,
    metrics.cd_l2: 10.166667,
    metrics.hausdorff: 5,
    metrics.density_aware_chamfer: 0.666667,
}


@pytest.mark.parametrize("metric", EXAMPLE)
def test_the_example(device, metric):
    assert metric(*example_pair(device)).tolist() == pytest.approx([EXAMPLE[metric]], abs=2e-6)


@pytest.mark.parametrize(
    ("threshold", "expected"), [(3, [0.8, 1, 2 / 3]), (2, [0.5, 1, 1 / 3]), (0, [0, 0, 0])]
)
def test_fscore_thresholds_unsquared_distances_strictly(device, threshold, expected):
    scores = metrics.fscore(*example_pair(device), threshold)
    assert [score.item() for score in scores] == pytest.approx(expected)


def test_density_aware_chamfer_with_its_parameters(device):
    x, y = random_pair(1, 50, 30, device=device)
    expected = 0
    for own, other in [(x[0], y[0]), (y[0], x[0])]:
        dist, idx = reference.nearest_neighbor(own, other)
        weights = len(own) / len(other) / (idx.bincount()[idx] ** 0.5 + 1e-6)
        expected += (1 - torch.exp(-40 * dist) * weights).mean() / 2
    assert_near(metrics.density_aware_chamfer(x, y, 40, 0.5)[0], expected, 1e-6)


@pytest.mark.parametrize("metric", EXAMPLE)
def test_an_empty_side_scores_nan_and_sends_no_gradient(device, metric):
    x, y = random_pair(3, 5, 5, device=device)
    lengths = torch.tensor([[5, 0, 5], [5, 5, 0]], device=device)
    scores = metric(x, y, x_lengths=lengths[0], y_lengths=lengths[1])
    assert scores.isnan().tolist() == [False, True, True]
    assert not torch.autograd.grad(scores.sum(), x)[0][1:].any()


def test_fscore_of_empty_and_of_non_finite_pairs(device):
    x = torch.zeros(3, 2, 3, device=device)
    y = x.clone()
    y[2, 0] = torch.inf
    for score in metrics.fscore(x, y, x_lengths=torch.tensor([2, 0, 2], device=device)):
        assert score[:2].tolist() == [1, 0]
        assert score[2].isnan()


def test_bad_parameters_are_refused():
    with pytest.raises(ValueError, match="threshold must be 0 or more, got -1"):
        metrics.fscore(*example_pair(), -1)
    with pytest.raises(TypeError, match="alpha must be a number, got str"):
        metrics.density_aware_chamfer(*example_pair(), "1")
