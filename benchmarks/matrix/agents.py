"""One agent of each kind, with one environment and with many, through each interface."""

from functools import cache, partial

from benchmarks.matrix import peers
from benchmarks.matrix.clocks import steady_rate
from benchmarks.matrix.floors import floor
from benchmarks.matrix.inputs import (
    ACROBOT,
    ATARI,
    CAPACITY,
    CHASE,
    MANY,
    MOUNTAIN_CAR,
    UNITS,
    WARM_UP,
    Input,
)
from benchmarks.matrix.rows import FLOOR, PEAK, RATE, Reading, Row
from benchmarks.speed.comparison import Figures, Side
from benchmarks.speed.gymnasium_rates import beside_baselines
from benchmarks.speed.meters import peak_megabytes
from benchmarks.speed.pqn_rates import MINATAR, members

# Each agent's name in Gin, its class there, and its network for vectors.
DOPAMINES = {
    "DQN": ("jax_dqn", "JaxDQNAgent", "ClassicControlDQNNetwork"),
    "C51": ("jax_rainbow", "JaxRainbowAgent", "ClassicControlRainbowNetwork"),
    "Rainbow": ("jax_rainbow", "JaxRainbowAgent", "ClassicControlRainbowNetwork"),
    "QR-DQN": ("jax_quantile", "JaxQuantileAgent", None),
    "IQN": (
        "jax_implicit_quantile",
        "JaxImplicitQuantileAgent",
        "ClassicControlImplicitQuantileNetwork",
    ),
}
_MINATAR_GAME = "SpaceInvaders"


def environment_bindings(through: str, given: Input) -> list[str]:
    if through == "Gymnasium":
        function = f"@inputs.{given.create.__name__}"
        return ["import benchmarks.matrix.inputs", f"Runner.create_environment_fn = {function}"]
    function, argument, name = "create_atari_environment", "game_name", given.name
    if through == "gymnax":
        function, argument = "create_gymnax_environment", "environment_name"
        name = given.create().spec.id
    return [f"Runner.create_environment_fn = @{function}", f"{function}.{argument} = {name!r}"]


def agent_bindings(agent: str, given: Input, count: int = 1) -> list[str]:
    settings: dict[str, object] = {"create_agent.agent_name": repr(agent.lower())}
    steps, replay = given.steps, {"max_capacity": CAPACITY, "batch_size": given.batch}
    if agent == "PPO":
        steps, batch, epochs = given.ppo
        own = {"update_period": steps, "batch_size": batch, "num_epochs": epochs}
        own |= {"hidden_units": UNITS} if given.kind == "vector" else {}
    elif agent == "PQN":
        steps, own = max(steps, 32 * count), {"num_minibatches": -(-count // 4)}
        settings |= {"PQNDenseNetwork.hidden_units": UNITS} if given.kind == "vector" else {}
    else:
        settings |= {f"ReplayBuffer.{name}": value for name, value in replay.items()}
        own = {"min_replay_history": WARM_UP}
        own |= {"hidden_units": UNITS} if agent == "SAC" else {"epsilon_fn": "@identity_epsilon"}
    group = f"{agent}Agent"
    if agent in DOPAMINES:
        name, group, dense = DOPAMINES[agent]
        settings["create_agent.agent_name"] = repr(name)
        settings |= {f"{dense}.hidden_units": UNITS} if given.kind == "vector" else {}
        own |= {"replay_scheme": "'uniform'"} if agent == "C51" else {}
        own |= {"update_horizon": 3} if agent == "Rainbow" else {}
        if (agent, given.kind) == ("IQN", "image"):
            own["network"] = "@networks.ImplicitQuantileNetwork"
    if given.kind == "atari" and agent in DOPAMINES:  # An iteration plays its last one to the end.
        settings["Runner.max_steps_per_episode"] = steps
    settings |= {f"{group}.{name}": value for name, value in own.items()}
    settings |= {"Runner.training_steps": steps, "Runner.num_envs": count}
    settings["create_runner.schedule"] = "'continuous_train'"
    return [f"{name} = {value}" for name, value in settings.items()]


def ours(gin_files: list[str], bindings: list[str], with_floor: bool = True) -> Figures:
    """Times the iterations alone. At their real length, a run's records cost next to nothing."""
    from lerl.config import load_gin
    from lerl.envs.opening import closing_environments
    from lerl.training.iteration import Trainer
    from lerl.training.setup import set_up

    experiment = load_gin(gin_files, [*bindings, *members(1), "Evolution.cycle = None"]).experiment
    with closing_environments():
        trainer = Trainer(set_up(experiment))
        states = [trainer.found()]

        def advance() -> int:
            state, iteration = trainer.iterate(states.pop(), lambda steps: None)
            states.append(state)
            return int(iteration.training.steps.sum())

        figures = {RATE: steady_rate(advance), PEAK: peak_megabytes()}
        return figures | ({FLOOR: floor(experiment)} if with_floor else {})


def plain_loop() -> Figures:
    from benchmarks.speed.plain_pqn import steps_a_second

    return {RATE: steps_a_second(True, rollouts=8, name=_MINATAR_GAME)}


@cache
def _peer(name: str, agent: str, given: Input) -> Side:
    if name == "Dopamine":
        return Side(partial(peers.dopamine, agent, given))
    return beside_baselines(peers.baselines, name.lower().replace("-", "_"), agent, given)


def _row(agent: str, through: str, given: Input, count: int) -> Row:
    """The peers step Gymnasium's version of a gymnax task, and Dopamine only one environment."""
    side = Side(
        partial(
            ours, [], [*environment_bindings(through, given), *agent_bindings(agent, given, count)]
        )
    )
    others = {"Dopamine": Reading(_peer("Dopamine", agent, given))} if agent in DOPAMINES else {}
    if agent in ("DQN", "PPO", "SAC"):
        # SBX cannot be given our networks for images.
        for name in ("Stable-Baselines3", "SBX")[: 2 if given.kind == "vector" else 1]:
            others[name] = Reading(_peer(name, agent, given), f"{RATE} × {count}")
    label = f"{given.name} × {count}"
    return Row(agent, through, label, Reading(side), peers=others, floor=Reading(side, FLOOR))


def _pqn_on_minatar() -> Row:
    bindings = [
        f"create_minatar_env.game_name = {_MINATAR_GAME!r}",
        "Runner.training_steps = 16384",
    ]
    side, plain = Side(partial(ours, [MINATAR], bindings)), Reading(Side(plain_loop))
    label = f"MinAtar {_MINATAR_GAME} × 128"
    return Row("PQN", "gymnax", label, Reading(side), RATE, {"A loop": plain}, Reading(side, FLOOR))


def _atari_laptop() -> Row:
    bindings = [f"create_atari_environment.game_name = {ATARI.name!r}"]
    bindings += ["Runner.training_steps = 1024", "Evolution.average_elite = False"]
    side = Side(partial(ours, ["gin_configs/lerl/atari_laptop.gin"], bindings))
    label = f"{ATARI.name} × 16"
    return Row("atari_laptop.gin", "Atari", label, Reading(side), floor=Reading(side, FLOOR))


_DISCRETE = ("gymnax", ACROBOT), ("Gymnasium", ACROBOT), ("Gymnasium", CHASE), ("Atari", ATARI)
_CONTINUOUS = ("gymnax", MOUNTAIN_CAR), ("Gymnasium", MOUNTAIN_CAR)
ROWS = [
    *(
        _row(agent, through, given, count)
        for agent in (*DOPAMINES, "PPO", "SAC", "PQN")
        for through, given in (_CONTINUOUS if agent == "SAC" else _DISCRETE)
        if (agent, given.kind) != ("QR-DQN", "vector")  # Dopamine has no network for that.
        for count in (1, MANY)
    ),
    _pqn_on_minatar(),
    _atari_laptop(),
]
