"""Steps a second on a GPU, at the shipped files' sizes, and then with each other choice."""

import time
from collections.abc import Sequence
from functools import partial

from benchmarks.gpu.checks import CHAMPION, LERL, lifetime_bindings, needs_of
from benchmarks.speed import lerl_rates
from benchmarks.speed.comparison import Comparison, Figures, Ratio, Side
from benchmarks.speed.lerl_rates import RATE
from benchmarks.speed.pqn_rates import EACH, members

PAPERS_RATE = 1.5e6  # On two A6000s.
_VMAP, _SEPARATE = (f"Runner.member_mapping = '{name}'" for name in ("vmap", "separate"))
_BFLOAT16 = "PQNAgent.compute_dtype = 'bfloat16'"
# As in a user's run, where JAX takes its share of the card at once.
_WHOLE_CARD = {"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}


def population(gin_file: str, bindings: Sequence[str], size: int) -> Figures:
    """The first of two iterations compiles, and is left out."""
    bindings = [*bindings, *members(size), "Runner.num_iterations = 2"]
    figures = lerl_rates.ours(f"gin_configs/lerl/{gin_file}.gin", bindings)
    return figures | {EACH: figures[RATE] / size}


def emulators(count: int) -> Figures:
    """Asterix with random actions on all cores, in one batch."""
    import numpy as np

    from lerl import create_atari_environment
    from lerl.common.machine import available_cores

    game = create_atari_environment("Asterix")
    batch = game.widened(count, available_cores(), None)
    batch.reset(list(range(count)), None)
    actions = np.random.default_rng(0).integers(game.spec.num_actions, size=(100, count))
    started = time.monotonic()
    for row in actions.tolist():
        batch.send(row)
        batch.receive()
    return {RATE: actions.size / (time.monotonic() - started)}


def lifetime(bindings: Sequence[str]) -> Figures:
    """Times one body's learning from its second update on, when all is compiled."""
    import darlei
    from benchmarks.speed.darlei_rates import timed_lifetime

    settings = darlei.from_gin("gin_configs/darlei/paper_gpu.gin", bindings).lifetime_config
    return timed_lifetime(darlei.read_body(CHAMPION), settings, time.monotonic)


def _lerl(gin_file: str, *bindings: str, size: int = 7, **environment: str) -> Side:
    measure = partial(population, gin_file, bindings, size)
    return Side(measure, environment=_WHOLE_CARD | environment, needs=LERL)


def _lifetime(backend: str, is_small: bool, *bindings: str, copies: int = 1) -> Side:
    measure = partial(lifetime, [*lifetime_bindings(backend, is_small), *bindings])
    return Side(measure, copies=1 if is_small else copies, needs=needs_of(backend))


def rates(is_small: bool) -> list[Comparison]:
    """In order of worth."""
    envs, steps, warm_up = (4, 64, 20) if is_small else (128, 4_096, 1_000)
    seven = 2 if is_small else 7
    pqn = [f"Runner.num_envs = {envs}"]
    if is_small:
        pqn += ["PQNAgent.num_steps = 8", "PQNAgent.num_minibatches = 2"]
    minatar = partial(
        _lerl, "pqn_minatar", *pqn, f"Runner.training_steps = {(32 if is_small else 128) * steps}"
    )
    atari = partial(
        _lerl,
        "pqn_atari",
        *pqn,
        f"Runner.training_steps = {(2 if is_small else 8) * steps}",
        size=seven,
    )
    # Episodes are cut short, or each iteration would last until its longest had ended.
    rainbow = [
        *(f"Runner.training_steps = {steps // 2}", f"Runner.max_steps_per_episode = {steps // 8}"),
        f"JaxRainbowAgent.min_replay_history = {warm_up}",
        "JaxRainbowAgent.epsilon_decay_period = 1",
    ]
    stock = [*rainbow, "create_agent.agent_name = 'jax_rainbow'"]
    our_rainbow = partial(_lerl, "rainbow_atari", *rainbow, size=seven)
    many = f"Runner.num_envs = {2 if is_small else 16}"
    dqn = partial(
        _lerl,
        "dqn_minatar",
        f"Runner.training_steps = {2 * steps}",
        f"JaxDQNAgent.min_replay_history = {warm_up}",
    )
    sac = partial(
        _lerl,
        "sac_mujoco",
        "Runner.create_environment_fn = @create_gymnax_environment",
        "create_gymnax_environment.environment_name = 'Pendulum-v1'",
        f"Runner.training_steps = {steps}",
        f"SACAgent.min_replay_history = {warm_up}",
    )
    return [
        Comparison(
            "rate_rainbow_atari",
            "Seven Rainbow members on Asterix, beside seven runs of stock Dopamine",
            {
                "seven": our_rainbow(),
                "seven, 16 environments": our_rainbow(many),
                "Dopamine": Side(
                    partial(lerl_rates.stock, lerl_rates.GIN / "asterix.gin", stock),
                    copies=seven,
                    needs=("dopamine", "cv2"),
                ),
            },
            [
                Ratio(RATE, "seven", at_least=6_000),
                Ratio(RATE, "seven, 16 environments", at_least=12_000),
                Ratio(RATE, "seven", "Dopamine", at_least=2),
            ],
        ),
        Comparison(
            "rate_dqn_minatar",
            "Seven DQN members on MinAtar, beside one alone",
            {"seven": dqn(size=seven), "one": dqn(size=1)},
            [Ratio(EACH, "seven", "one", at_least=0.8)],
        ),
        Comparison(
            "rate_pqn_minatar",
            "Seven PQN members on MinAtar, beside one alone",
            {"seven": minatar(size=seven), "one": minatar(size=1)},
            [Ratio(EACH, "seven", "one", at_least=0.8)],
        ),
        Comparison(
            "rate_sac",
            "Seven SAC members on gymnax's Pendulum, beside one alone",
            {"seven": sac(size=seven), "one": sac(size=1)},
            [Ratio(EACH, "seven", "one", at_least=0.6)],
        ),
        Comparison(
            "rate_darlei",
            "One body's learning with paper_gpu.gin, alone or several times at once",
            {
                "mjx": _lifetime("mjx", is_small),
                "mjx, four at once": _lifetime("mjx", is_small, copies=4),
                "mujoco, eight at once": _lifetime("mujoco", is_small, copies=8),
                "warp": _lifetime("warp", is_small),
            },
            [
                *(Ratio(RATE, backend, at_least=PAPERS_RATE) for backend in ("mjx", "warp")),
                # What `Physics.backend = 'auto'` expects, with up to 32 cores for each GPU.
                Ratio(RATE, "mjx, four at once", "mujoco, eight at once", at_least=1),
            ],
        ),
        Comparison(
            "rate_pqn_atari",
            "Seven PQN members on Asterix, beside the emulators alone",
            {"seven": atari(), "emulators": Side(partial(emulators, 2 * envs), needs=LERL)},
            [Ratio(RATE, "seven", "emulators", at_least=0.7)],
        ),
        Comparison(
            "other_choices",
            "The same work, with each choice that the files do not make",
            {
                "pqn_minatar, XLA's convolutions": minatar(size=seven, LERL_CPU_REWRITES="0"),
                "pqn_minatar, separate": minatar(_SEPARATE, size=seven),
                "pqn_atari, bfloat16": atari(_BFLOAT16),
                "pqn_atari, vmap": atari(_VMAP),
                "rainbow_atari, separate": our_rainbow(_SEPARATE),
                "rainbow_atari, frames on the host": our_rainbow("Runner.replay_frames = 'host'"),
                "darlei on warp, in paper.gin's arena": _lifetime(
                    "warp", is_small, "Arena.radius=5"
                ),
            },
            [],
        ),
    ]
