"""Whether each algorithm and back end agrees with the CPU, learns, and resumes.

They take the way that users do, through `run_gin`. No clock is read, so they can run side by side.
"""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.speed.comparison import Comparison, Figures, Ratio, Side

CHAMPION = Path(__file__).parents[1] / "results/laptop_champion.xml"
LOSS, RETURN, RESUMES = "first loss", "best mean return", "difference after resuming"
POSE, GAIN, CHILD = "difference in pose from MuJoCo", "gain in reward a step", "children resumed"
WRONG = "bytes that differ"
LERL = ("ale_py", "dopamine", "gymnax")
# So that a difference is a fault, and not a GPU's habit of rounding products to 11 bits.
_EXACT = {"JAX_DEFAULT_MATMUL_PRECISION": "highest"}
_MIN_GAIN = 0.3  # Half of what this lifetime gains on the `mujoco` back end.
_FOUR_MEMBERS = [
    *("Evolution.num_elite = 2", "Evolution.num_general = 0"),
    *("Evolution.num_mutants = 1", "Evolution.num_crossovers = 1"),
    *("Evolution.cycle = 2", "Runner.playoff_episodes = 0"),
]


def _train(folder: str, gin_file: str, bindings: Sequence[str], iterations: int) -> dict:
    import lerl
    from lerl.records import Run

    bindings = [*_FOUR_MEMBERS, *bindings, f"Runner.num_iterations = {iterations}"]
    lerl.run_gin(folder, [f"gin_configs/lerl/{gin_file}.gin"], bindings)
    return Run.read(Path(folder)).metrics


def lerl_on_cpu(gin_file: str, bindings: Sequence[str]) -> Figures:
    return {LOSS: _train("run", gin_file, bindings, 1)["loss"][0].mean()}


def lerl_on_device(gin_file: str, bindings: Sequence[str], iterations: int) -> Figures:
    """One run is stopped after an iteration and resumed through an evolution. One is not."""
    bindings = [*bindings, "Runner.deterministic = True"]
    _train("resumed", gin_file, bindings, 1)
    resumed = _train("resumed", gin_file, bindings, 3)
    whole = _train("whole", gin_file, bindings, iterations)
    return {
        LOSS: whole["loss"][0].mean(),
        RESUMES: abs(resumed["loss"] - whole["loss"][:3]).max(),
        **({RETURN: whole["train_return"].mean(axis=1).max()} if iterations > 3 else {}),
    }


def _lerl(name: str, gin_file: str, iterations: int, *bindings: str) -> Comparison:
    """With more than three `iterations` of CartPole it must learn. Random play earns 22."""
    # What a GPU would choose, so that a CPU takes the same way through the code.
    as_on_a_gpu = ["Runner.replay_frames = 'device'"]
    if gin_file != "pqn_atari":
        as_on_a_gpu.append("Runner.member_mapping = 'vmap'")
    on_device = partial(lerl_on_device, gin_file, [*bindings, *as_on_a_gpu], iterations)
    on_cpu = partial(lerl_on_cpu, gin_file, bindings)
    return Comparison(
        f"check_{name}",
        f"{name} on {gin_file}.gin",
        {
            "device": Side(on_device, environment=_EXACT, needs=LERL),
            "cpu": Side(on_cpu, environment={"JAX_PLATFORMS": "cpu"}, needs=LERL),
        },
        [
            Ratio(LOSS, "device", "cpu", at_least=0.9, at_most=1.1),
            Ratio(RESUMES, "device", at_most=0),
            *([Ratio(RETURN, "device", at_least=80)] if iterations > 3 else []),
        ],
    )


def far_frames(members: int, capacity: int) -> Figures:
    """Writes and reads the two ends of each replay. At full size their bytes outnumber 32 bits."""
    import jax
    import numpy as np

    from lerl.replay.frames import DeviceFrames

    store = DeviceFrames(jax.numpy.zeros((members, capacity, 84 * 84), np.uint8))
    slots = np.tile([[0, capacity // 2], [capacity - 1, capacity]], (members, 1, 1))
    frames = np.random.default_rng(0).integers(256, size=(2, members, 2, 84 * 84), dtype=np.uint8)
    store = jax.jit(jax.vmap(DeviceFrames.write), donate_argnums=0)(store, slots, *frames)
    found = jax.jit(jax.vmap(DeviceFrames.read))(store, slots.reshape(members, 4)[:, :3])
    return {WRONG: np.sum(np.asarray(found) != np.concatenate(frames, axis=1)[:, :3])}


def _with_network(agent_name: str, selector: str, network: str, *own: str) -> list[str]:
    common = ("min_replay_history = 500", "target_update_period = 100", "update_horizon = 3")
    common += ("epsilon_train = 0.01", "epsilon_decay_period = 4_000")
    owner = "JaxDQNAgent" if agent_name == "full_rainbow" else selector
    return [
        *("import benchmarks.gpu.networks", f"create_agent.agent_name = '{agent_name}'"),
        *(f"{selector}.{binding}" for binding in (f"network = @{network}", *own)),
        *(f"{owner}.{binding}" for binding in common),
    ]


def lifetime_bindings(backend: str, is_small: bool) -> list[str]:
    """24 of the paper's batches. The speed test takes the same, and so finds them compiled."""
    sizes = {"num_steps": 24 * 8192 * 16}
    if is_small:
        sizes = {"num_steps": 4 * 8 * 16, "num_envs": 8, "fitness_episodes": 2}
    return [
        f"Physics.backend = '{backend}'",
        *(f"Lifetime.{name} = {size}" for name, size in sizes.items()),
        f"Task.episode_steps = {20 if is_small else 200}",
    ]


def darlei_run(backend: str, is_small: bool) -> Figures:
    """An evolved body learns from nothing. Then the run is extended by one child."""
    import numpy as np

    import darlei
    from darlei.run_files import INDIVIDUALS, body_files
    from lerl.common import files

    bindings = [
        *lifetime_bindings(backend, is_small),
        *(f"Founders.files = {str(CHAMPION)!r}", "Workers.count = 1"),
        *("Tournament.population_size = 1", "Tournament.size = 1"),
        # A change of gears compiles nothing.
        *("Tournament.tournaments_per_generation = 1", "Tournament.mutations = ['gear']"),
    ]
    for generations in (0, 1):
        length = f"Tournament.num_generations = {generations}"
        darlei.run_gin("run", ["gin_configs/darlei/paper_gpu.gin"], [*bindings, length])
    curve = np.genfromtxt(body_files(Path("run"), 0).curve, delimiter=",", names=True)
    children = files.read_json_lines(Path("run", INDIVIDUALS))[1:]
    return {
        GAIN: curve["step_reward"][-3:].mean() - curve["step_reward"][:3].mean(),
        CHILD: sum(child["status"] == "ok" for child in children),
    }


def darlei_physics(backend: str) -> Figures:
    """Two creatures land and run into each other, beside MuJoCo."""
    import jax
    import numpy as np

    import darlei
    from darlei.physics.backends import open_backend
    from darlei.settings import LifetimeConfig
    from darlei.tasks.building import build_world, open_task

    body, arena = darlei.read_body(CHAMPION), darlei.Arena(radius=0.5, copies=2)
    settings = LifetimeConfig(
        lifetime=darlei.Lifetime(num_envs=4), arena=arena, physics=darlei.Physics(backend)
    )
    world = build_world(body, settings.task, arena)
    on_host = darlei.Physics("mujoco")
    step = jax.jit(lambda backend, now, action: backend.step(now, action, np.ones(2, bool)))
    actions = np.random.default_rng(0).uniform(-0.1, 0.1, (16, 2, 2, 20)).astype(np.float32)

    def poses(backend: object, now: object) -> np.ndarray:
        return np.stack([(now := step(backend, now, action)).qpos for action in actions])

    with open_task(body, settings) as task, open_backend(on_host, world, 2) as reference:
        start = task.reset(jax.random.key(0), 2).creatures.moved(task.homes)
        # The second world's creatures stand far apart, and so are solved alone.
        qpos, qvel = start.qpos.at[1, 1, 1].add(10), start.qvel.at[0, 0, 1].set(3)
        start = jax.device_get(start._replace(qpos=qpos, qvel=qvel))
        found = poses(task.backend, start)
        with jax.default_device(jax.devices("cpu")[0]):
            return {POSE: np.abs(found - poses(jax.device_get(reference), start)).max()}


def needs_of(backend: str) -> tuple[str, ...]:
    return ("brax", "mujoco", *{"mjx": ["mujoco.mjx"], "warp": ["warp"]}.get(backend, ()))


def _darlei(backend: str, is_small: bool) -> Comparison:
    run = Side(partial(darlei_run, backend, is_small), needs=needs_of(backend))
    sides, ratios = {"run": run}, [Ratio(CHILD, "run", at_least=1)]
    if not is_small:  # A few hundred steps teach nothing.
        ratios.append(Ratio(GAIN, "run", at_least=_MIN_GAIN))
    if backend != "mujoco":
        sides["arena"] = dataclasses.replace(run, measure=partial(darlei_physics, backend))
        ratios.append(Ratio(POSE, "arena", at_most=0.05))
    return Comparison(f"check_{backend}", f"DARLEI on {backend}", sides, ratios)


def checks(is_small: bool) -> list[Comparison]:
    """The longest come first."""
    quantile = _with_network("jax_quantile", "JaxQuantileAgent", "Quantiles", "num_atoms = 21")
    full = _with_network("full_rainbow", "JaxFullRainbowAgent", "NoisyDistribution", "vmax = 100.0")
    short = ["Runner.training_steps = 32", "Runner.max_steps_per_episode = 32"]
    replay = [*short, "ReplayBuffer.max_capacity = 1_000", "ReplayBuffer.batch_size = 8"]
    rainbow = [*replay, "JaxRainbowAgent.min_replay_history = 20"]
    dqn = [*replay, "JaxDQNAgent.min_replay_history = 20", "Runner.num_envs = 4"]
    pqn = [*short, "Runner.num_envs = 4", "PQNAgent.num_steps = 8", "PQNAgent.num_minibatches = 2"]
    return [
        *(_darlei(backend, is_small) for backend in ("mjx", "warp")),
        _lerl("pqn", "pqn_cartpole", 20 if is_small else 30, "Runner.training_steps = 4_096"),
        *(_lerl(name, f"{name}_cartpole", 15) for name in ("dqn", "rainbow", "iqn", "gapls")),
        _lerl("quantile", "common/cartpole", 15, *quantile),
        _lerl("full_rainbow", "common/cartpole", 15, *full),
        _lerl("atari_pqn_bfloat16", "pqn_atari", 3, *pqn, "PQNAgent.compute_dtype = 'bfloat16'"),
        _lerl("atari_rainbow", "rainbow_atari", 3, *rainbow),
        _lerl("atari_dqn_many_envs", "dqn_atari", 3, *dqn),
        Comparison(
            "check_frames",
            "An Atari replay on the device",
            {"device": Side(partial(far_frames, 2, 1_000 if is_small else 1_000_000), needs=LERL)},
            [Ratio(WRONG, "device", at_most=0)],
        ),
        _darlei("mujoco", is_small),  # At full size its updates run on the GPU.
    ]
