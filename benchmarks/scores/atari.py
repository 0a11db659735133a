"""`atari_laptop.gin` on three games, beside random play and every single held action."""

import numpy as np

import lerl
from benchmarks.scores.runs import train
from lerl.common.reporting.statistics import mean_with_interval
from lerl.records import Run

TABLE = "lerl_atari.csv"
CELLS = [(game, "atari_laptop", 0) for game in ("Pong", "Boxing", "KungFuMaster")]
EPISODES = 30
MOST_STEPS = 27_000  # Of an episode, as in the file.


def row(game, condition, seed, folder):
    binding = f"create_atari_environment.game_name='{game}'"
    cpu, wall = train(folder, [f"gin_configs/lerl/{condition}.gin"], [binding], seed)
    score = lerl.evaluate(folder, episodes=EPISODES).estimate
    lerl.write_report(folder)
    environment, chance = lerl.create_atari_environment(game), np.random.default_rng(seed)
    actions = environment.spec.num_actions
    environment.reset(seed)
    random = [_episode(environment, lambda: chance.integers(actions)) for _ in range(EPISODES)]
    # Sticky actions change nothing for an action that is held, so one episode tells all.
    held = [_episode(environment, lambda action=action: action) for action in range(actions)]
    return {
        "task": game,
        "condition": condition,
        "seed": seed,
        "steps": Run.read(folder).total_steps,
        "cpu_seconds": round(cpu),
        "score": round(score.value, 2),
        "wall_seconds": round(wall),
        "score_low": round(score.low, 2),
        "score_high": round(score.high, 2),
        "random": round(mean_with_interval(random).value, 2),
        "best_held_action": max(held),
    }


def _episode(environment, choose):
    """Returns the score of one game, which lasts as long as a run lets it."""
    environment.reset()
    total = 0.0
    for _ in range(MOST_STEPS):
        environment.send(int(choose()))
        timestep = environment.receive()
        total += float(timestep.reward)
        if timestep.terminated:
            break
    return total
