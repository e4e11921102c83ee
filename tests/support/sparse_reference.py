"""Sparse convolution by PyTorch's dense one, in float64."""

import itertools

import torch
from torch.nn import functional


def random_coords(count, grid_shape, *, unique=True):
    if not unique:
        return torch.stack([torch.randint(size, (count,)) for size in grid_shape], 1)
    cells = torch.randperm(torch.Size(grid_shape).numel())[:count]
    return torch.stack(torch.unravel_index(cells, grid_shape), 1)


def first_rows(coords):
    """For each row, the first one with its coordinate."""
    seen = {}
    firsts = [seen.setdefault(tuple(cell), row) for row, cell in enumerate(coords.tolist())]
    return torch.tensor(firsts, dtype=torch.int64)


def densified(features, coords, grid_shape):
    """(B, C, ...), with the first row of each cell."""
    kept = first_rows(coords) == torch.arange(len(coords))
    grid = features.new_zeros(*grid_shape, features.shape[1])
    return grid.index_put(tuple(coords[kept].long().T), features[kept]).movedim(-1, 1)


def read(grid, coords):
    return grid.movedim(1, -1)[tuple(coords.long().T)]


def dense_conv(grid, weight, *, transposed=False, stride, padding, dilation, output_padding=None):
    """`weight` is (C_out, *kernel, C_in / groups). Takes up to four axes."""
    dims = grid.dim() - 2
    if dims == 4:
        options = stride, padding, dilation, output_padding or (0,) * 4
        return _conv_of_slices(grid, weight, transposed, *options)
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    groups = grid.shape[1] // weight.shape[-1]
    if not transposed:
        convolve = getattr(functional, f"conv{dims}d")
        return convolve(grid, weight.movedim(-1, 1), groups=groups, **options)
    weight = weight.unflatten(0, (groups, -1)).movedim(-1, 1).flatten(0, 1)
    convolve = getattr(functional, f"conv_transpose{dims}d")
    return convolve(grid, weight, groups=groups, output_padding=output_padding or 0, **options)


def _conv_of_slices(grid, weight, transposed, stride, padding, dilation, output_padding):
    """PyTorch stops at three axes, so the first is a loop."""
    size, span = grid.shape[2], dilation[0] * (weight.shape[1] - 1) + 1
    if transposed:
        count = (size - 1) * stride[0] - 2 * padding[0] + span + output_padding[0]
    else:
        count = (size + 2 * padding[0] - span) // stride[0] + 1
    options = {"stride": stride[1:], "padding": padding[1:], "dilation": dilation[1:]}
    options |= {"transposed": transposed, "output_padding": output_padding[1:]}
    slices = [0 * dense_conv(grid[:, :, 0], weight[:, 0], **options)] * count
    for source, target, tap in itertools.product(range(size), range(count), range(weight.shape[1])):
        coarse, fine = (source, target) if transposed else (target, source)
        if fine == coarse * stride[0] - padding[0] + tap * dilation[0]:
            slices[target] = slices[target] + dense_conv(
                grid[:, :, source], weight[:, tap], **options
            )
    return torch.stack(slices, 2)


class DenseLayer:
    """Takes the arguments of `kernel_map`, and has the `coords` and `grid_shape` to expect."""

    def __init__(self, coords, grid_shape, kernel_size, mode="submanifold", **options):
        def each(value):
            return (
                tuple(value)
                if isinstance(value, tuple | list)
                else (value,) * (len(grid_shape) - 1)
            )

        self.inputs, self.input_shape, self.mode = coords.cpu(), tuple(grid_shape), mode
        self.kernel = each(kernel_size)
        defaults = {"stride": 1, "padding": 0, "dilation": 1, "output_padding": 0}
        self.options = {name: each(value) for name, value in (defaults | options).items()}
        if mode == "submanifold":
            gaps = self.options["dilation"]
            self.options["padding"] = tuple(
                k // 2 * d for k, d in zip(self.kernel, gaps, strict=True)
            )
            self.coords, self.grid_shape = self.inputs.long(), self.input_shape
        else:
            reached = self._dense(torch.ones(len(coords), 1), torch.ones(1, *self.kernel, 1))[:, 0]
            self.coords, self.grid_shape = reached.nonzero(), tuple(reached.shape)

    def _dense(self, features, weight):
        grid = densified(features, self.inputs, self.input_shape)
        return dense_conv(grid, weight, transposed=self.mode == "transposed", **self.options)

    def _centre(self, features, weight):
        """At a submanifold kernel's centre, each row sees itself and not its cell's first row."""
        if self.mode != "submanifold":
            return 0
        centre = weight.flatten(1, -2)[:, torch.Size(self.kernel).numel() // 2]
        groups = features.shape[1] // weight.shape[-1]
        own = features - features[first_rows(self.inputs)]
        return own @ torch.block_diag(*centre.chunk(groups)).T

    def __call__(self, features, weight):
        return read(self._dense(features, weight), self.coords) + self._centre(features, weight)

    def inverse(self, features, weight):
        grid = densified(features, self.coords, self.grid_shape)
        # Unpadded and with zeros after it, the result covers every input row.
        options = self.options | {"output_padding": None}
        if self.mode == "transposed":
            return read(dense_conv(grid, weight, **options), self.inputs)
        dims = len(self.kernel)
        grid = functional.pad(grid, (0, 1) * dims)
        full = dense_conv(grid, weight, transposed=True, **options | {"padding": (0,) * dims})
        at = self.inputs + torch.tensor([0, *self.options["padding"]])
        return read(full, at) + self._centre(features, weight)

    def pool(self, features, reduce):
        """Finds each offset's inputs by convolving their row numbers with a kernel of one 1."""
        volume = torch.Size(self.kernel).numel()
        numbers = torch.arange(1.0, len(features) + 1, dtype=torch.float64)[:, None]
        rows = (
            self(numbers, torch.eye(volume).double().view(volume, *self.kernel, 1)).round().long()
            - 1
        )
        exists = (rows >= 0)[..., None]
        windows = functional.pad(features, (0, 0, 0, 1))[rows]
        if reduce == "max":
            return windows.masked_fill(~exists, -torch.inf).amax(1)
        return windows.sum(1) / (exists.sum(1) if reduce == "mean" else 1)
