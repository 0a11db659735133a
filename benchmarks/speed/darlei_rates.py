"""How fast one body learns, beside Brax's PPO and the bare physics, and how workers add up."""

import time
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks.speed.comparison import Comparison, Figures, Ratio, Side
from benchmarks.speed.meters import compilation_clock

STEPS = 1_000_000
# Brax needs a quarter of an hour for the million, so its rate is taken from this many.
PEER_STEPS = 30_720
COLD, RATE = "lifetimes an hour, compiling each", "steps a second"


def body():
    """Of the demo's eight founders, the one with the median number of joints."""
    from darlei.config import from_gin
    from darlei.morphology.mjcf import body_spec
    from darlei.training.schedule import Schedule

    schedule = Schedule(from_gin(["gin_configs/darlei/demo.gin"]))
    founders = [schedule.birth(id, []).genotype for id in range(8)]
    return sorted(founders, key=lambda genotype: len(body_spec(genotype).actuators))[4]


def lifetime_config(file: str, *bindings: str):
    from darlei.config import from_gin

    return from_gin([f"gin_configs/darlei/{file}"], bindings).lifetime_config


def ours(file: str, *bindings: str) -> Figures:
    """A worker's first lifetime, with its fitness episodes."""
    from darlei.learning.job import Job
    from darlei.learning.lifetime import train_lifetime

    job, compiling = Job(0, 0, body(), lifetime_config(file, *bindings)), compilation_clock()
    result = train_lifetime(job, threads=_cores())
    assert result.status == "ok", result.status
    return _figures(result.seconds, compiling(), result.steps / (result.seconds - compiling()))


def brax_ppo() -> Figures:
    """The same task, layers, batch and updates. It gets MJX's cheapest model of the body.

    That has Euler's integrator, under which these bodies blow up, and no locked hinges.
    """
    import mujoco
    from brax.training.agents.ppo import networks
    from brax.training.agents.ppo import train as ppo

    import darlei
    from darlei.physics import mjx_backend
    from darlei.physics.interface import Layout

    def as_it_is(world):
        return world.compile(), Layout.of(world.compile())

    settings, marks = lifetime_config("common/small.gin"), []
    lifetime, layers = settings.lifetime, settings.ppo.hidden_sizes
    started, compiling = time.monotonic(), compilation_clock()
    with (
        mock.patch.object(mjx_backend, "compile_by_tree", as_it_is),
        mock.patch.object(mjx_backend, "INTEGRATOR", mujoco.mjtIntegrator.mjINT_EULER),
    ):
        environment = darlei.brax_env(body(), physics=darlei.Physics("mjx"))
    minibatches = lifetime.batch_size // settings.ppo.minibatch_size
    ppo.train(
        environment,
        num_timesteps=PEER_STEPS,
        episode_length=settings.task.episode_steps,
        num_envs=lifetime.num_envs,
        unroll_length=lifetime.horizon,
        batch_size=lifetime.num_envs // minibatches,
        num_minibatches=minibatches,
        num_updates_per_batch=settings.ppo.epochs,
        normalize_observations=True,
        network_factory=partial(
            networks.make_ppo_networks,
            policy_hidden_layer_sizes=layers,
            value_hidden_layer_sizes=layers,
            init_noise_std=0.5,
        ),
        num_evals=6,
        run_evals=False,
        policy_params_fn=lambda steps, *_: marks.append((steps, time.monotonic())),
    )
    # Brax may compile in each of its first two epochs.
    (steps_then, then), (steps_now, now) = marks[-4], marks[-1]
    rate = (steps_now - steps_then) / (now - then)
    return _figures(now - started + (STEPS - steps_now) / rate, compiling(), rate)


def bare_physics(steps: int = 2_000) -> Figures:
    """MuJoCo alone, driven by noise, with each fallen body put back."""
    import mujoco.batch
    import numpy as np

    from darlei.physics.world import SUBSTEPS, world_spec

    model, random = world_spec(body()).compile(), np.random.default_rng(0)
    batch, seconds = mujoco.batch.Batch(model, 64, nthread=_cores()), 0.0
    mujoco.set_mjcb_time(None)
    for _ in range(steps):
        batch.ctrl = random.normal(0, 0.5, batch.ctrl.shape)
        has_fallen = batch.qpos[:, 2] < model.qpos0[2] / 2
        batch.qpos[has_fallen], batch.qvel[has_fallen] = model.qpos0, 0
        started = time.perf_counter()
        batch.step(nstep=SUBSTEPS)
        seconds += time.perf_counter() - started
    return {RATE: 64 * steps / seconds}


def workers(count: int, lifetimes: int = 8, steps: int = 100_000) -> Figures:
    """A real run of one body many times. Each worker's first lifetime compiles, and is left out."""
    import darlei
    from darlei.physics.world import world_spec
    from darlei.run_files import body_files
    from darlei.training import coordinator

    Path("body.xml").write_text(world_spec(body()).to_xml())
    bindings = [
        f"Founders.files = {['body.xml'] * lifetimes}",
        f"Tournament.population_size = {lifetimes}",
        "Tournament.num_generations = 0",
        f"Lifetime.num_steps = {steps}",
        f"Workers.count = {count}",
    ]
    experiment = darlei.from_gin(["gin_configs/darlei/common/small.gin"], bindings)
    coordinator.train(experiment, "run")
    ends = sorted(body_files(Path("run"), id).rewards.stat().st_mtime for id in range(lifetimes))
    taken = (lifetimes - count) * experiment.lifetime.steps_taken
    return {RATE: taken / (ends[-1] - ends[count - 1])}


def _figures(seconds: float, compiling: float, rate: float) -> Figures:
    return {"seconds": seconds, "seconds compiling": compiling, COLD: 3600 / seconds, RATE: rate}


def _cores() -> int:
    from lerl.common.machine import available_cores

    return available_cores()


COMPARISONS = [
    Comparison(
        "darlei_lifetime",
        "One new body's lifetime of 1M steps, with small.gin's PPO",
        {
            "darlei": Side(
                partial(ours, "common/small.gin", f"Lifetime.num_steps={STEPS}"), cores=1
            ),
            "brax": Side(brax_ppo, cores=1),
            "physics": Side(bare_physics, cores=1, once=True),
        },
        [
            Ratio(COLD, "darlei", "brax", at_least=10),
            Ratio(RATE, "darlei", "brax"),
            Ratio(RATE, "darlei", "physics"),
        ],
    ),
    Comparison(
        "darlei_workers",
        "Two workers on a core each, beside one on one",
        {"two": Side(partial(workers, 2), cores=2), "one": Side(partial(workers, 1), cores=1)},
        [Ratio(RATE, "two", "one", at_least=1.8)],
    ),
]
