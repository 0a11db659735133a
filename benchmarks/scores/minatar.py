"""Single PQN and DQN agents on MinAtar, beside the DQN of Young and Tian (2019)."""

import numpy as np

import lerl
from benchmarks.scores.runs import ONE_AGENT, train
from lerl.records import Run

TABLE = "lerl_published.csv"
# Training returns after 5M steps, read off the paper's plots, and so good to about 10%.
PUBLISHED = {"breakout": 10, "asterix": 17, "space_invaders": 44, "freeway": 50, "seaquest": 20}
CELLS = [(game, "pqn", seed) for seed in range(3) for game in PUBLISHED]
CELLS += [(game, "dqn", 0) for game in PUBLISHED]
CELLS += [("asterix", "dqn_pytorch_rmsprop", 0), ("asterix", "dqn_smaller_step", 0)]
EPISODES = 100
_FILES = {"pqn": "pqn_minatar", "dqn": "dqn_minatar_published"}
_CHANGES = {
    # PyTorch adds ε to the root of the variance, and Dopamine adds it under the root.
    "dqn_pytorch_rmsprop": [
        *("import optax", "JaxDQNAgent.optimizer=@optax.rmsprop", "rmsprop.decay=0.95"),
        *("rmsprop.centered=True", "rmsprop.eps=0.01", "rmsprop.eps_in_sqrt=False"),
    ],
    "dqn_smaller_step": ["create_optimizer.learning_rate=1e-4", "Runner.num_iterations=70"],
}


def row(game, condition, seed, folder):
    bindings = [f"create_minatar_env.game_name='{game}'", *ONE_AGENT]
    gin_file = f"gin_configs/lerl/{_FILES[condition.partition('_')[0]]}.gin"
    cpu, _ = train(folder, [gin_file], [*bindings, *_CHANGES.get(condition, [])], seed)
    score = lerl.evaluate(folder, episodes=EPISODES).estimate
    run = Run.read(folder)
    last = slice(-max(run.num_iterations // 20, 1), None)
    returns, episodes = (run.metrics[name][last] for name in ("train_return", "episodes"))
    return {
        "task": game,
        "condition": condition,
        "seed": seed,
        "steps": run.total_steps,
        "cpu_seconds": round(cpu),
        "score": round(score.value, 2),
        "published": PUBLISHED[game],
        "last_train_return": round(np.nansum(returns * episodes) / episodes.sum(), 2),
    }
