"""The networks whose training steps are timed, each with the baseline that it is compared to."""
