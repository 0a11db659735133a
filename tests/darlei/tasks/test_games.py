"""Who wins a bout and what it is paid, by hand, and then two different bodies in real physics."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from darlei.learning.games import rounds
from darlei.settings import Contest, Task
from darlei.tasks.building import open_task
from darlei.tasks.environment import Episodes
from darlei.tasks.game_environment import GameEnvironment
from darlei.tasks.games import Bout, Sumo
from lerl.common.errors import InputError
from tests.darlei.tasks.written_down import Teleport, creature, environment

pytestmark = pytest.mark.usefixtures("unoptimised")

IDLE = np.zeros((1, 1, 20), np.float32)
STANDING = jax.tree_util.Partial(lambda observation, body, creatures: IDLE)


@functools.partial(jax.jit, static_argnames="task")
def _play(pair, episodes, policy, task):
    alone = environment(Teleport(*pair))
    game = GameEnvironment(alone.backend, alone.body, alone.homes, task, alone.body, policy, 0.5)
    after, timestep = game.play(episodes, IDLE, None)
    sides = (game.observe(seen, IDLE) for seen in (after, game.game.swapped(after)))
    return timestep, *sides


def bout(game, own, other, before=None, length=0, policy=STANDING):
    """Each creature is its head's position, or the arguments of `creature`. Shaping is a half."""
    now, was = (
        [creature(**one) if isinstance(one, dict) else creature(at=one) for one in pair]
        for pair in ((own, other), before or (own, other))
    )
    start = was[0]._replace(task_state=Bout(was[1], IDLE, np.zeros((1, 1))))
    episodes = Episodes(start, None, np.full((1, 1), length), np.zeros((1, 1)))
    pair = jax.tree.map(lambda *both: np.concatenate(both, axis=1), *now)
    played = _play(pair, episodes, policy, Task(game, episode_steps=400))
    return jax.tree.map(lambda x: np.asarray(x)[0, 0], played)


def outcome(timestep):
    paid = [name for name in ("win", "draw", "loss") if timestep.terms[name]]
    assert (bool(timestep.terminated), bool(timestep.succeeded)) == (paid != [], paid == ["win"])
    return [(name, timestep.terms[name]) for name in paid]


WIN, DRAW, LOSS = [("win", 200)], [("draw", -100)], [("loss", -200)]


@pytest.mark.parametrize(
    ("game", "own", "other", "length", "expected"),
    [
        ("sumo", (-1, 0, 0.8), (1, 0, 0.8), 0, []),
        ("sumo", (-1, 0, 0.8), (1, 0, 0.8), 399, DRAW),
        ("sumo", (1, 0, 0.8), (1.8, 1.8, 0.8), 0, WIN),
        ("sumo", (-1, 0, 0.8), (1, 0, 0.39), 399, WIN),
        ("sumo", (0, -2.6, 0.8), (1, 0, 0.8), 0, LOSS),
        ("sumo", (-1, 0, 0.39), (1, 0, 0.8), 0, LOSS),
        ("sumo", (-1, 0, 0.39), (2.6, 0, 0.8), 0, DRAW),
        ("sumo", (-1, 0, 0.8), (1, 0, np.nan), 0, DRAW),
        ("race", (9, 1, 0.1), (9.5, -1, 0.8), 0, []),
        ("race", (10.1, 1, 0.8), (9.5, -1, 0.8), 0, WIN),
        ("race", (10.1, 1, 0.8), (10.2, -1, 0.8), 0, LOSS),
        ("race", (3, 1, 0.8), (2, -1, 0.8), 399, WIN),
        ("race", (3, 1, 0.8), (4, -1, 0.8), 399, LOSS),
    ],
)
def test_who_wins(game, own, other, length, expected):
    assert outcome(bout(game, own, other, length=length)[0]) == expected


def test_a_dummy_lies_down_and_must_be_pushed_out():
    assert outcome(bout("sumo", (-1, 0, 0.8), (1, 0, 0.1), policy=None)[0]) == []
    assert outcome(bout("sumo", (-1, 0, 0.8), (2.6, 0, 0.1), policy=None)[0]) == WIN


def test_shaping_pays_for_closing_in_pushing_and_running():
    before = (0, 0, 0.8), (1, 0, 0.8)
    sumo = bout("sumo", (0.02, 0, 0.8), (1.01, 0, 0.8), before)[0]
    terms = [sumo.terms[name] for name in ("progress", "push", "alive")]
    assert terms == pytest.approx([0.5 * 1.2, 0.5 * 2 * 0.6, 0.5 * 0.5], abs=1e-4)
    assert bout("race", (0.02, 0.3, 0.8), (1, 0, 0.8), before)[0].reward == pytest.approx(0.6)


def test_each_senses_the_other_and_both_sides_of_the_ring_look_alike():
    own = {"at": (-1, 0.5, 0.8), "turn": (20, 10, 5), "moving": (1, 0.5, 0.1, 1, 2, 3)}
    mirrored = {"at": (1, -0.5, 0.8), "turn": (200, 10, 5), "moving": (-1, -0.5, 0.1, 1, 2, 3)}
    _, ours, theirs = bout("sumo", own, mirrored)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    _, seen, _ = bout("sumo", {"at": (-1, 0, 0.8), "turn": (90, 0, 0)}, (1, 0.5, 0.6), length=99)
    np.testing.assert_allclose(seen[132:], [0.5, -2, 0, 0, 0, -1, 0.6, 1, 0, 0.25], atol=1e-5)


def test_opponents_take_turns_while_shaping_fades():
    @dataclasses.dataclass
    class Against:
        name: str
        shaping: float = 0

    contest = Contest(rounds=4, final_shaping=0.1)
    parts = list(rounds([Against("newest"), Against("middle"), Against("first")], 10, contest))
    assert [part.name for part, _ in parts] == ["newest", "first", "middle", "newest"]
    assert [part.shaping for part, _ in parts] == pytest.approx([1, 0.7, 0.4, 0.1])
    assert sum(updates for _, updates in parts) == 10


def test_different_bodies_have_their_own_motors_and_collide(quadruped, pogo, small):
    settings = dataclasses.replace(small, task=Task("race"))
    second_motor = jax.tree_util.Partial(lambda *_: jnp.broadcast_to(jnp.eye(20)[1], (2, 1, 20)))

    @jax.jit
    def play(game):
        episodes = game.reset(jax.random.key(0), 2)
        # In the second world the pogo stands on the quadruped's head.
        own, bout = episodes.creatures, episodes.creatures.task_state
        above = own.head_position[1] + np.array([0, 0, 0.6])
        opponent = bout.opponent._replace(qpos=bout.opponent.qpos.at[1, :, :3].set(above))
        episodes = episodes._replace(
            creatures=own._replace(task_state=bout._replace(opponent=opponent))
        )

        def step(now, _):
            action = jnp.broadcast_to(-jnp.eye(20)[6], (2, 1, 20))
            now, timestep = game.step(now, action, jax.random.key(0), np.ones(2, bool))
            return now, timestep.collided[:, 0]

        return jax.lax.scan(step, episodes, length=8)

    with open_task(quadruped, settings, opponent=pogo) as game:
        game = dataclasses.replace(game, opponent_policy=second_motor)
        episodes, collided = jax.device_get(play(game))
    own, other = episodes.creatures, episodes.creatures.task_state.opponent
    assert np.abs(own.joint_positions[0, 0]).argmax() == 6
    assert other.joint_positions[0, 0, 1] > 0.5
    assert not other.joint_positions[0, 0, 2:].any()
    assert collided.any(axis=0).tolist() == [False, True]


def test_what_a_game_cannot_honour_is_refused(quadruped, small, monkeypatch):
    with pytest.raises(InputError, match="fall_penalty must be 0 in a game"):
        Task("race", fall_penalty=1)
    monkeypatch.setattr(Sumo, "most_reach", 0.1)
    sumo = dataclasses.replace(small, task=Task("sumo"))
    with pytest.raises(InputError, match=r"sumo has room for 0\.1 m"), open_task(quadruped, sumo):
        pass
