import functools
import types

import jax
import pytest

import lerl
from lerl.config import load_gin
from lerl.training import placement
from lerl.training.setup import set_up


@functools.cache
def setup_of(name, *bindings):
    return set_up(load_gin([f"gin_configs/lerl/{name}.gin"], bindings).experiment)


def pretend_gpus(monkeypatch, count, gigabytes):
    """JAX takes three quarters of a card."""
    card = types.SimpleNamespace(memory_stats=lambda: {"bytes_limit": 0.75e9 * gigabytes})
    monkeypatch.setattr(placement, "on_accelerator", lambda: True)
    monkeypatch.setattr(jax, "local_devices", lambda: [card] * count)


@pytest.mark.parametrize(
    ("count", "gigabytes", "place"),
    [(1, 85, "on the device"), (1, 48, "compressed on the host"), (2, 48, "on the device")],
)
def test_seven_atari_replays_lie_on_the_cards_that_hold_them(count, gigabytes, place, monkeypatch):
    setup = setup_of("dqn_atari")
    pretend_gpus(monkeypatch, count, gigabytes)
    assert placement.describe_devices(setup) == [
        "The members run together, under vmap.",
        f"The replays' frames, 49.4 GB when raw, lie {place}.",
    ]


def test_a_cpu_keeps_frames_compressed_and_says_nothing():
    assert placement.compresses_frames(setup_of("dqn_atari"))
    assert placement.describe_devices(setup_of("dqn_atari")) == []


def test_pqns_emulators_step_while_a_gpu_works_for_another_member(monkeypatch):
    setup = setup_of("pqn_atari")
    pretend_gpus(monkeypatch, 1, 85)
    assert placement.describe_devices(setup) == ["The members run separately."]


def test_compiled_environments_share_one_program_on_a_gpu(monkeypatch):
    setup = setup_of("pqn_cartpole")
    pretend_gpus(monkeypatch, 1, 85)
    assert placement.describe_devices(setup) == ["The members run together, under vmap."]


@pytest.mark.parametrize("mapping", ["vmap", "separate"])
def test_xla_is_asked_for_deterministic_kernels_and_knows_the_options(mapping, monkeypatch):
    setup = setup_of(
        "pqn_cartpole", "Runner.deterministic=True", f"Runner.member_mapping='{mapping}'"
    )
    (chosen,), given, jit = placement.choose_placements(setup), {}, jax.jit
    monkeypatch.setattr(jax, "jit", lambda f, **options: given.update(options) or jit(f, **options))
    assert chosen.jit(lambda x: x + 1)(jax.numpy.ones(1)) == 2
    assert given["compiler_options"]["xla_gpu_deterministic_ops"] is True
    assert lerl.Runner().compiler_options == {}
