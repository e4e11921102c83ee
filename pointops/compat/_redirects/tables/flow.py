"""Redirects for optical flow, stereo and visual odometry."""

from ..rows import Extension, Redirect, Wrapper

ROWS: list[Redirect] = [
    Extension(
        "alt_cuda_corr",
        "pointops.compat.raft",
        {"forward": "alt_cuda_corr_forward", "backward": "alt_cuda_corr_backward"},
    ),
    Extension(
        "corr_sampler",
        "pointops.compat.raft",
        {"forward": "corr_sampler_forward", "backward": "corr_sampler_backward"},
    ),
    # A built one keeps its bundle adjustment.
    Extension(
        "droid_backends",
        "pointops.compat.droid",
        ["altcorr_backward", "altcorr_forward", "corr_index_backward", "corr_index_forward"],
    ),
    Wrapper("dpvo.altcorr", "pointops.compat.dpvo", ["corr", "patchify"]),
    Wrapper("dpvo.altcorr.correlation", "pointops.compat.dpvo", ["corr", "patchify"]),
    Extension(
        "cuda_corr",
        "pointops.compat.dpvo",
        {
            "forward": "corr_forward",
            "backward": "corr_backward",
            "patchify_forward": "patchify_forward",
            "patchify_backward": "patchify_backward",
        },
    ),
]
