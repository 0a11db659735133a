"""Time to solve CartPole: LERL beside AgileRL, which also evolves a population of DQN agents.

Both have seven agents of 2 × 64 units, batches of 64 and an update every four steps. CartPole is
solved once one agent's training episodes in an iteration of 1,000 steps average 195 of 200. The
clock starts after the imports, and each measurement draws a new seed.
"""

import contextlib
import random
import time
from unittest import mock

from benchmarks.speed.comparison import Comparison, Figures, Ratio, Side
from benchmarks.speed.meters import compilation_clock

SOLVED, MOST_ITERATIONS = 195, 30
PEER = "/tmp/agilerl"


class _SolvedError(Exception):
    pass


class _Race:
    def __init__(self) -> None:
        self._started, self.figures = time.monotonic(), {"solved": 0.0, "agent steps": 0.0}

    def note(self, steps: int, best_return: float) -> None:
        """A trainer that never solves it is given the time of all its iterations."""
        self.figures["agent steps"] += steps
        self.figures["seconds"] = time.monotonic() - self._started
        if best_return >= SOLVED:
            self.figures["solved"] = 1
            raise _SolvedError


def ours() -> Figures:
    from lerl import run_gin
    from lerl.training.iteration import Trainer

    race, compiling, iterate = _Race(), compilation_clock(), Trainer.iterate

    def watched(*arguments: object) -> object:
        state, iteration = iterate(*arguments)
        race.note(iteration.training.steps.sum(), iteration.train_return.max())
        return state, iteration

    length = [f"Runner.num_iterations = {MOST_ITERATIONS}"]
    with mock.patch.object(Trainer, "iterate", watched), contextlib.suppress(_SolvedError):
        run_gin("run", ["gin_configs/lerl/dqn_cartpole.gin"], length, seed=random.randrange(10**9))
    return race.figures | {"seconds of compilation": compiling()}


def agilerl() -> Figures:
    """Its own loop, with its shared replay and its mutations, and our file's other values."""
    import torch
    from agilerl.algorithms import DQN
    from agilerl.components.replay_buffer import ReplayBuffer
    from agilerl.hpo.mutation import Mutations
    from agilerl.hpo.tournament import TournamentSelection
    from agilerl.modules import EvolvableMLP
    from agilerl.training.train_off_policy import train_off_policy
    from agilerl.utils.utils import make_vect_envs

    race = _Race()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    games = make_vect_envs("CartPole-v0", num_envs=4, should_async_vector=False)
    spaces = games.single_observation_space, games.single_action_space
    learning = {"batch_size": 64, "lr": 2e-3, "learn_step": 4, "tau": 4 / 100, "device": device}
    networks = [EvolvableMLP(4, 2, [64, 64], layer_norm=False, device=device) for _ in range(7)]
    population = [
        DQN(*spaces, i, actor_network=each, **learning) for i, each in enumerate(networks)
    ]
    add_scores = DQN.add_scores

    def watched(agent: DQN, returns: list[float]) -> None:
        race.note(1_000, sum(returns) / max(len(returns), 1))
        add_scores(agent, returns)

    with mock.patch.object(DQN, "add_scores", watched), contextlib.suppress(_SolvedError):
        train_off_policy(
            games,
            "CartPole-v0",
            "DQN",
            population,
            ReplayBuffer(7 * 50_000, device),
            max_steps=MOST_ITERATIONS * 1_000,
            evo_steps=1_000,
            learning_delay=500,
            eps_decay=0.01 ** (4 / 4_000),
            tournament=TournamentSelection(2, elitism=True, population_size=7),
            mutation=Mutations(0.8, 0, 0, 0.2, 0, 0, mutate_elite=False, device=device),
            verbose=False,
        )
    return race.figures


COMPARISONS = [
    Comparison(
        "lerl_solving",
        "Time to solve CartPole, compilation included",
        {
            "lerl": Side(ours),
            "AgileRL": Side(
                agilerl,
                python=f"{PEER}/bin/python",
                install=f"python3 -m venv {PEER} && "
                f"{PEER}/bin/pip install torch==2.13.0 agilerl==2.58.0 peft",
            ),
        },
        [Ratio("seconds", "AgileRL", "lerl")],
    )
]
