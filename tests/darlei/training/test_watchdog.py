"""What counts as a sign of life."""

import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from darlei.training import worker


def test_a_compilation_is_life_though_no_call_is_made():
    in_the_compiler = []

    def beat():
        top = sys._current_frames()[threading.main_thread().ident]
        in_the_compiler.append(top.f_globals["__name__"] == "jax._src.compiler")

    def long_sum(x):
        for term in np.random.default_rng().random(60):  # New each time, so never in a cache.
            x = jnp.sin(x @ x) + term
        return x

    lowered = jax.jit(long_sum).lower(jnp.eye(3))
    with worker.heartbeat(beat, 0.002):
        lowered.compile()
    assert sum(in_the_compiler) > 2  # One may be for entering it.


STUCK = """
import hashlib, os, time
from darlei.training import worker

def loop():
    while True:
        pass

jax = worker.jax
endless = jax.jit(lambda x: jax.lax.while_loop(lambda x: x < 1, jax.lax.sin, x))
endless = endless.lower(0.0).compile()

def device():
    jax.device_get(endless(0.0))

beats, looks, open_calls = [], [], worker._open_calls

def count_looks():
    looks.append(None)
    if len(looks) == 10:
        print(len(beats), flush=True)
        os._exit(0)
    return open_calls()

worker._open_calls = count_looks
with worker.heartbeat(lambda: beats.append(None), 0.02):
    {}
"""


@pytest.mark.parametrize(
    "stuck",
    ["loop()", "time.sleep(1e6)", "hashlib.pbkdf2_hmac('sha1', b'', b'', 2**31 - 1)", "device()"],
)
def test_a_loop_a_wait_busy_native_code_and_a_stuck_device_are_no_life(stuck):
    beats = subprocess.check_output([sys.executable, "-c", STUCK.format(stuck)], timeout=600)
    assert int(beats) <= 1  # One may be for entering the block.
