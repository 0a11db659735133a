"""What a worker does with a job. It is imported there once the worker has its cores and GPU."""

import jax

from darlei.learning import lifetime
from darlei.learning.job import Job, Result
from darlei.training import pulse
from lerl.experiment.processes import Post

_BEATS_PER_TIMEOUT = 10
_MOST_SECONDS_BETWEEN_BEATS = 10


def live(order: tuple[Job, float], post: Post) -> Result:
    """`order` is the job, and the seconds that it may go without a sign of life."""
    job, timeout = order
    steps = 0

    def report(taken: int) -> None:
        nonlocal steps
        steps = int(taken)
        post.report(steps)

    devices = jax.local_devices()
    interval = min(timeout / _BEATS_PER_TIMEOUT, _MOST_SECONDS_BETWEEN_BEATS)
    with (
        pulse.beating(lambda: post.report(steps), interval),
        jax.default_device(devices[post.number % len(devices)]),
    ):
        return lifetime.live(job, post.threads, report)
