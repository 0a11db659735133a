"""Each system's hot program at the papers' sizes, lowered for a device from shapes alone."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

CHAMPION = Path(__file__).parents[1] / "results/laptop_champion.xml"


class Program(NamedTuple):
    lowered: Any
    replay: jax.ShapeDtypeStruct | None = None
    copies: int = 1  # That share the card: separate members, or workers.
    host_calls: int = 0  # That its environment needs.
    stack_bytes: int = 0


def lerl(gin_file: str, bindings: Sequence[str], device: Any) -> Program:
    """Returns the loop in which the members act and learn."""
    from lerl import cpu, host
    from lerl.config import load_gin
    from lerl.training import placement
    from lerl.training.loop import Loop
    from lerl.training.phases import batch_of
    from lerl.training.placement import PerMember, Sharded
    from lerl.training.setup import set_up

    with (
        mock.patch.object(cpu, "is_enabled", return_value=False),
        mock.patch.object(host, "hands_over_memory", return_value=False),
        mock.patch.object(host, "io_callback", _host_call),
        mock.patch.object(placement, "on_accelerator", return_value=True),
    ):
        setup = set_up(load_gin([f"gin_configs/lerl/{gin_file}.gin"], bindings).experiment)
        size = setup.evolution.population_size
        is_separate = placement.maps_members_separately(setup)
        placed = PerMember({}, device) if is_separate else Sharded({}, [device])
        batch = batch_of(setup, spanning=not setup.experiment.plays_whole_episodes)
        loop = Loop(setup, placed, batch, True)
        seeds = np.zeros(() if is_separate else size, np.int32)
        first = partial(_first_carry, setup, loop)
        carry = jax.eval_shape(first if is_separate else jax.vmap(first), seeds)
        lowered = loop.run_slice.lower(*_on(device, (carry, seeds)))
    frames = carry.member.replay.store.frames if setup.algorithm.has_replay else None
    seen, copies = carry.envs.episodes.observations, size if is_separate else 1
    return Program(
        lowered, frames, copies, int(bool(setup.source)), seen.size * seen.dtype.itemsize
    )


def _host_call(_function: Any, shapes: Any, *arguments: Any) -> Any:
    """Stands in for `io_callback`, which needs a real card, with the call that it lowers to."""
    call = jax.ffi.ffi_call("xla_ffi_python_gpu_callback", shapes, has_side_effect=True)
    return list(call(*arguments, index=np.uint64(0)))


def _first_carry(setup: Any, loop: Any, seed: jax.Array) -> Any:
    from lerl.host import Handle
    from lerl.population import take
    from lerl.training.episodes import Metrics
    from lerl.training.loop import Carry

    member = setup.algorithm.init(jax.random.PRNGKey(seed))
    member = member._replace(replay=setup.algorithm.init_replay())
    envs = loop._start_episodes(setup.source and Handle(jnp.stack([seed, seed])), seed)
    return Carry(member, envs, take(Metrics.zeros(1), 0), seed, seed, seed > 0)


def darlei(gin_file: str, backend: str, device: Any, learns: bool = False) -> Program:
    """An evolved body's rollout, or if it `learns` the update, which serves every body."""
    from darlei import from_gin, read_body
    from darlei.learning import loop
    from darlei.tasks.building import open_task

    experiment = from_gin(f"gin_configs/darlei/{gin_file}.gin", f"Physics.backend = '{backend}'")
    settings, count = experiment.lifetime_config, experiment.workers.count
    with open_task(read_body(CHAMPION), settings) as environment:

        def init(environment: Any, key: jax.Array) -> Any:
            return loop.Trainer(environment, settings).init(key)

        learner, episodes, key = state = jax.eval_shape(init, environment, jax.random.key(0))
        given = learner.agent, environment, episodes, key, True, np.ones(len(episodes.length), bool)
        sizes = settings.ppo, settings.lifetime.horizon, settings.lifetime.num_envs
        traced = loop._rollout.trace(*_on(device, given), *sizes)
        if learns:
            batch = state, traced.out_info[1], environment.body.has_joint
            traced = loop.learn.trace(*_on(device, batch), settings.ppo)
    # Writing a step's observation into the trajectory shows as a copy, though XLA fuses it.
    seen = episodes.observation.size * episodes.observation.dtype.itemsize
    return Program(traced.lower(), copies=8 if count == "auto" else count, stack_bytes=seen)


def _on(device: Any, tree: Any) -> Any:
    sharding = jax.sharding.SingleDeviceSharding(device)
    like = jax.eval_shape(lambda tree: tree, tree)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), like)


_VMAP, _MANY = "Runner.member_mapping = 'vmap'", "Runner.num_envs = 16"
_SEPARATE = "Runner.member_mapping = 'separate'"
_BFLOAT16 = "PQNAgent.compute_dtype = 'bfloat16'"


def _with_convolutions(device: Any) -> Program:
    with mock.patch.dict("os.environ", LERL_CPU_REWRITES="0"):
        return lerl("pqn_minatar", [], device)


PROGRAMS: dict[str, Callable[[Any], Program]] = {
    "pqn_minatar": partial(lerl, "pqn_minatar", []),
    "pqn_minatar, with XLA's convolutions": _with_convolutions,
    "dqn_minatar_published": partial(lerl, "dqn_minatar_published", []),
    "pqn_atari": partial(lerl, "pqn_atari", []),
    "pqn_atari, in bfloat16": partial(lerl, "pqn_atari", [_BFLOAT16]),
    "pqn_atari, under vmap": partial(lerl, "pqn_atari", [_VMAP]),
    "rainbow_atari": partial(lerl, "rainbow_atari", []),
    "rainbow_atari, 16 environments": partial(lerl, "rainbow_atari", [_MANY]),
    "rainbow_atari, separately": partial(lerl, "rainbow_atari", [_SEPARATE]),
    "paper_gpu, rollout on warp": partial(darlei, "paper_gpu", "warp"),
    "paper_gpu, rollout on mjx": partial(darlei, "paper_gpu", "mjx"),
    "paper_gpu, update": partial(darlei, "paper_gpu", "mujoco", learns=True),
    "paper, rollout on warp": partial(darlei, "paper", "warp"),
    "paper, rollout on mjx": partial(darlei, "paper", "mjx"),
}
