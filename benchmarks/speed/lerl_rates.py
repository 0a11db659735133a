"""Agent steps a second: LERL's seven members, beside stock Dopamine and the bare arithmetic.

Both trainers read one Gin file, and both are timed as Dopamine times itself: steps over the seconds
of the training phases. The first iteration fills the replay and compiles, so it is left out.
"""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.speed.comparison import Comparison, Figures, Ratio, Side
from benchmarks.speed.meters import compilation_clock, peak_megabytes

GIN = Path(__file__).parent / "gin"
RATE = "steps a second"
MEMBERS = 7


def ours(gin_file: Path | str, bindings: Sequence[str]) -> Figures:
    from lerl.config import load_gin
    from lerl.envs.opening import closing_environments
    from lerl.training.iteration import Trainer
    from lerl.training.setup import set_up

    compiling = compilation_clock()
    experiment = load_gin([gin_file], bindings).experiment
    with closing_environments():
        trainer, phases = Trainer(set_up(experiment)), []
        state = trainer.found()
        for _ in range(experiment.runner.num_iterations):
            state, iteration = trainer.iterate(state, lambda steps: None)
            phases.append((iteration.training.steps.sum(), iteration.seconds))
    return _figures(phases, compiling())


def stock(gin_file: Path, bindings: Sequence[str]) -> Figures:
    from benchmarks.stock_dopamine import create_runner_without_tensorflow

    compiling = compilation_clock()
    runner = create_runner_without_tensorflow(gin_file, bindings)
    phases = []
    play = runner._run_one_phase

    def timed(*arguments: object) -> tuple[int, float, int]:
        started = time.monotonic()
        result = play(*arguments)
        phases.append((result[0], time.monotonic() - started))
        return result

    runner._run_one_phase = timed
    runner.run_experiment()
    return _figures(phases, compiling())


def _figures(phases: Sequence[tuple[int, float]], compiling: float) -> Figures:
    steps, seconds = map(sum, zip(*phases[1:], strict=True))
    return {RATE: steps / seconds, "seconds of compilation": compiling, "peak MB": peak_megabytes()}


def floor(gin_file: Path, bindings: Sequence[str]) -> Figures:
    """The rate if a run did only its updates' arithmetic, as fast as a large matrix product."""
    import jax
    import jax.numpy as jnp

    from lerl.algorithms.dopamine.agent import Model
    from lerl.config import load_gin
    from lerl.replay import Batch
    from lerl.training.setup import set_up

    setup = set_up(load_gin([gin_file], bindings).experiment)
    agent, size = setup.algorithm, setup.experiment.replay.batch_size
    states, values = jnp.stack([agent.blank_observation()] * size), jnp.zeros(size)
    batch = Batch(states, values.astype(int), states, values, values, values)
    key = jax.random.PRNGKey(0)
    # Dopamine's own update of its own network, without our ways of restating them.
    given = {name: getattr(agent, name) for name in agent.network_fields}
    model = Model(agent.network(num_actions=agent.num_actions, **given), agent.model.optimizer)
    update = jax.jit(partial(agent.gradient_step, model))
    compiled = update.lower(jax.eval_shape(agent.init, key), batch, key).compile()
    operations = compiled.cost_analysis()["flops"]

    pace = product_pace()
    return {
        RATE: agent.update_period * pace / operations,
        "million operations in an update": operations / 1e6,
        "billion operations a second": pace / 1e9,
    }


def product_pace() -> float:
    """The operations a second of a large matrix product."""
    import jax
    import jax.numpy as jnp

    side = 1024 if jax.default_backend() == "cpu" else 8192
    matrix, multiply, seconds = jnp.ones((side, side)), jax.jit(jnp.matmul), []
    for _ in range(12):
        started = time.monotonic()
        multiply(matrix, matrix).block_until_ready()
        seconds.append(time.monotonic() - started)
    return 2 * side**3 / min(seconds)


def _beside_dopamine(
    name: str, title: str, target: float, file: str, *bindings: str, only_ours: Sequence[str] = ()
) -> Comparison:
    """`only_ours` are bindings that Dopamine lacks, or that lengthen our iterations for timing."""
    work = GIN / file, bindings
    sides = {
        "lerl": Side(partial(ours, GIN / file, [*bindings, *only_ours])),
        # Seven stock agents are seven runs, and are done soonest with a core for each.
        "Dopamine": Side(partial(stock, *work), copies=MEMBERS),
        "floor": Side(partial(floor, *work), copies=MEMBERS, once=True),
    }
    ratios = [Ratio(RATE, "lerl", "Dopamine", at_least=target), Ratio(RATE, "lerl", "floor")]
    return Comparison(f"lerl_rate_{name}", f"{MEMBERS} {title}", sides, ratios)


_SMALL = "ClassicControlDQNNetwork.hidden_units = 64"
_SMALL_CARTPOLE = partial(ours, GIN / "cartpole.gin", [_SMALL, "Runner.training_steps = 5_000"])

COMPARISONS = [
    _beside_dopamine(
        "cartpole_64",
        "DQN agents, CartPole, 2 × 64 units",
        40,
        "cartpole.gin",
        _SMALL,
        only_ours=["Runner.training_steps = 5_000"],
    ),
    _beside_dopamine("cartpole_512", "DQN agents, CartPole, 2 × 512 units", 2, "cartpole.gin"),
    _beside_dopamine("minatar", "DQN agents, MinAtar Breakout", 8, "minatar.gin"),
    _beside_dopamine("asterix_dqn", "DQN agents, Asterix", 1.2, "asterix.gin"),
    _beside_dopamine(
        "asterix_many_envs",
        "DQN agents, Asterix, 16 environments each",
        1.2,
        "asterix.gin",
        only_ours=["Runner.num_envs = 16"],
    ),
    _beside_dopamine(
        "asterix_rainbow",
        "Rainbow agents, Asterix",
        1.2,
        "asterix.gin",
        "create_agent.agent_name = 'jax_rainbow'",
    ),
    Comparison(
        "lerl_rate_cores",
        "The CartPole agents of 2 × 64 units, on all the cores and on one",
        {"all": Side(_SMALL_CARTPOLE), "one": Side(_SMALL_CARTPOLE, cores=1)},
        [Ratio(RATE, "all", "one")],
    ),
]
