"""The benchmarks for a GPU must be able to fail, and must say what they leave out."""

import functools
import math
import time

import jax
import jax.numpy as jnp
import pytest

from benchmarks.gpu import h100
from benchmarks.gpu.__main__ import Bench
from benchmarks.speed.comparison import Comparison, Ratio, Side
from benchmarks.studies.study import read_rows

REPLAY = jax.ShapeDtypeStruct((2, 1000, 30), jnp.uint8)


def store(frames):
    return frames.at[0, 1].set(1)


def store_and_tell(frames):
    return frames.at[0, 1].set(jax.pure_callback(abs, jnp.uint8(0), jnp.uint8(1)))


@pytest.mark.parametrize(
    ("function", "donated", "peak", "expected"),
    [
        (store, (0,), 64e9, []),
        (store, (), 0, ["it copies the replay"]),
        (store_and_tell, (0,), 0, ["it calls back to the host"]),
        (store, (0,), 65e9, ["it needs more memory than the card has"]),
    ],
)
def test_each_fault_of_a_compiled_program_is_found(function, donated, peak, expected):
    compiled = jax.jit(function, donate_argnums=donated).lower(REPLAY).compile()
    assert h100.faults(h100.read(compiled, REPLAY), peak) == expected


def test_the_environments_own_call_is_allowed():
    compiled = jax.jit(store_and_tell, donate_argnums=0).lower(REPLAY).compile()
    assert h100.faults(h100.read(compiled, REPLAY), 0, host_calls=1) == []


@pytest.mark.parametrize(("size", "copies"), [(2**18, True), (2**18 - 1, False)])
def test_a_large_copy_in_a_loop_is_found(size, copies):
    def swaps(first, second, count):
        return jax.lax.fori_loop(0, count, lambda _, pair: pair[::-1], (first, second))

    compiled = jax.jit(swaps).lower(jnp.zeros(size), jnp.zeros(size), 3).compile()
    assert ("it makes a large copy in a loop" in h100.faults(h100.read(compiled), 0)) == copies


def giving(loss, **options):
    return Side(functools.partial(dict, loss=loss), **options)


@pytest.mark.parametrize(
    ("name", "side", "verdict", "fails"),
    [
        ("check", giving(2.1), "at least 0.9 and at most 1.1: met", False),
        ("check", giving(2.3), "at least 0.9 and at most 1.1: missed", True),
        ("check", giving(math.nan), "at least 0.9 and at most 1.1: missed", True),
        ("rate", giving(1.0), "at least 0.9 and at most 1.1: missed", False),
        ("rate", Side(functools.partial(math.sqrt, "a")), "failed: TypeError", True),
        ("check", giving(2, needs=["absent.part"]), "skipped: absent.part is not installed", False),
        ("check", Side(functools.partial(time.sleep, 600)), "skipped: out of time", True),
        ("rate", Side(functools.partial(time.sleep, 600)), "skipped: out of time", False),
    ],
)
def test_a_part_is_judged_or_skipped_by_name(name, side, verdict, fails, tmp_path):
    seconds = 0.5 if "time" in verdict else math.inf
    bench = Bench("a GPU", tmp_path / "table.csv", time.monotonic() + seconds, str(tmp_path))
    ratio = Ratio("loss", "device", "cpu", at_least=0.9, at_most=1.1)
    bench.run([Comparison(name, "A part", {"device": side, "cpu": giving(2.0)}, [ratio])], 2)
    assert any(row["verdict"].startswith(verdict) for row in read_rows(bench.table))
    assert bench.has_failed == fails


@pytest.mark.parametrize(
    ("checks", "rates", "fails"),
    [
        (["absent"], ["json"], True),
        (["absent", "json"], ["absent"], False),
        ([], ["absent"], True),
        ([], ["json"], False),
    ],
)
def test_it_fails_when_no_check_has_run(checks, rates, fails, tmp_path):
    def parts(kind, needs):
        return [Comparison(kind + need, "", {"one": giving(1, needs=[need])}, []) for need in needs]

    bench = Bench("a GPU", tmp_path / "table.csv", math.inf, str(tmp_path))
    bench.run_in_time(parts("check_", checks), parts("rate_", rates))
    assert bench.has_failed == fails
