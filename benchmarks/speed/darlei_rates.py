"""How fast one body learns, beside Brax's PPO and the bare physics, and how workers add up."""

import time
from functools import partial
from pathlib import Path

from benchmarks.speed.comparison import Comparison, Figures, Ratio, Side

STEPS = 1_000_000
# MJX needs minutes for the million, so its rate is taken from this many.
PEER_STEPS = 61_440
OUR_COMPILER_OPTION = {"XLA_FLAGS": "--xla_cpu_experimental_ynn_fusion_type="}
COLD, RATE = "lifetimes an hour, compiling each", "steps a second"


def body():
    """Of the demo's eight founders, the one with the median number of joints."""
    from darlei.config import from_gin
    from darlei.morphology.mjcf import body_spec
    from darlei.training.agenda import Breeder

    breeder = Breeder(from_gin(["gin_configs/darlei/demo.gin"]))
    founders = [breeder.birth(id, []).genotype for id in range(8)]
    return sorted(founders, key=lambda genotype: len(body_spec(genotype).actuators))[4]


def lifetime_config(files, *bindings: str):
    from darlei.config import from_gin

    return from_gin([f"gin_configs/darlei/{file}.gin" for file in files], bindings).lifetime_config


def timed_lifetime(genotype, settings, clock=time.process_time) -> Figures:
    """Times a worker's first lifetime. Its rate is that of learning, once all is compiled."""
    from darlei.learning.job import Job
    from darlei.learning.lifetime import train_lifetime

    marks, started = [], clock()
    job = Job(0, 0, genotype, settings)
    result = train_lifetime(job, _cores(), lambda steps: marks.append((steps, clock())))
    assert result.status == "ok", result.status
    # The last update's mark has no rollout before it.
    return {"seconds": clock() - started, **_start_and_rate(started, marks[0], marks[-2])}


def ours(backend: str, steps: int = STEPS) -> Figures:
    """A lifetime of fewer `steps` is given the rest at its steady rate."""
    bindings = f"Physics.backend = '{backend}'", f"Lifetime.num_steps = {steps}"
    found = timed_lifetime(body(), lifetime_config(["demo"], *bindings))
    return _whole(found, steps)


def brax_ppo(genotype=None, steps: int | None = None) -> Figures:
    """It has the same task, layers, batch and updates, and the physics of our `mjx` back end."""
    from brax.training.agents.ppo import networks
    from brax.training.agents.ppo import train as ppo

    import darlei

    settings, marks = lifetime_config(["demo"]), []
    lifetime, layers, started = settings.lifetime, settings.ppo.hidden_sizes, time.process_time()
    environment = darlei.brax_env(genotype or body(), physics=darlei.Physics("mjx"))
    minibatches = lifetime.batch_size // settings.ppo.minibatch_size
    ppo.train(
        environment,
        num_timesteps=steps or PEER_STEPS,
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
        policy_params_fn=lambda steps, *_: marks.append((steps, time.process_time())),
    )
    # Brax may compile in each of its first two epochs.
    found = {"seconds": marks[-1][1] - started, **_start_and_rate(started, marks[-4], marks[-1])}
    return _whole(found, marks[-1][0])


def bare_physics(steps: int = 2_000) -> Figures:
    """MuJoCo alone, driven by noise, with each fallen body put back."""
    import mujoco.batch
    import numpy as np

    from darlei.physics.world import world_spec
    from darlei.settings import Physics

    model, random = world_spec(body()).compile(), np.random.default_rng(0)
    batch, seconds = mujoco.batch.Batch(model, 64, nthread=_cores()), 0.0
    mujoco.set_mjcb_time(None)
    for _ in range(steps):
        batch.ctrl = random.normal(0, 0.5, batch.ctrl.shape)
        has_fallen = batch.qpos[:, 2] < model.qpos0[2] / 2
        batch.qpos[has_fallen], batch.qvel[has_fallen] = model.qpos0, 0
        started = time.process_time()
        batch.step(nstep=Physics().substeps)
        seconds += time.process_time() - started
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


def _start_and_rate(started: float, first: tuple, last: tuple) -> Figures:
    """`first` and `last` are the steps and the time at two moments after the compilation."""
    rate = (last[0] - first[0]) / (last[1] - first[1])
    return {"seconds to start": first[1] - started - first[0] / rate, RATE: rate}


def _whole(found: Figures, steps: int) -> Figures:
    seconds = found["seconds"] + (STEPS - steps) / found[RATE]
    return found | {"seconds": seconds, COLD: 3600 / seconds}


def _cores() -> int:
    from lerl.common.machine import available_cores

    return available_cores()


COMPARISONS = [
    Comparison(
        "darlei_lifetime",
        "One new body's lifetime of 1M steps, with demo.gin's PPO, in CPU-seconds",
        {
            "darlei": Side(partial(ours, "mujoco"), cores=1),
            "darlei on mjx": Side(partial(ours, "mjx", PEER_STEPS), cores=1),
            "brax": Side(brax_ppo, cores=1, environment=OUR_COMPILER_OPTION),
            "physics": Side(bare_physics, cores=1, once=True),
        },
        [
            Ratio(COLD, "darlei", "brax"),
            Ratio(RATE, "darlei", "brax"),
            Ratio(RATE, "darlei on mjx", "brax"),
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
