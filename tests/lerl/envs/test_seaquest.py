"""Our Seaquest beside gymnax's, which is the slow reference."""

import gymnax
import jax
import jax.numpy as jnp
import numpy as np

from lerl.envs.seaquest import Seaquest

GAMES, STEPS = 12, 1500


def test_it_gives_the_frames_rewards_and_endings_of_gymnax_at_every_level():
    """Play goes on past each ending, or chance would never reach a full load or a crowded sea."""
    reference, params = gymnax.make("Seaquest-MinAtar")
    ours = Seaquest()

    def step(states, key):
        theirs, mine = states
        action_key, key = jax.random.split(key)
        # It leaves the surface at once, and makes for a diver unless it has a full load.
        across, down = (theirs.divers[0, :2] - jnp.array([theirs.sub_x, theirs.sub_y])).T
        chase = jnp.select([down > 0, down < 0, across > 0], [4, 2, 3], 1)
        aim = jnp.select([theirs.sub_y == 0, theirs.diver_count == 6], [4, 2], chase)
        chance, anything = jax.random.randint(action_key, (2,), 0, 8)
        action = jnp.where(chance < 2, aim, jnp.minimum(anything, 5))
        expected, theirs, *outcome, _ = reference.step_env(key, theirs, action, params)
        frame, mine, reward, ended, _ = ours.step_env(key, mine, action, params)
        is_same = (frame == expected).all() & (reward == outcome[0]) & (ended == outcome[1])
        return (theirs.replace(terminal=jnp.array(False)), mine), (
            is_same,
            reward,
            theirs.e_fish_count + theirs.e_subs_count,
            mine.load,
        )

    @jax.jit
    @jax.vmap
    def play(key):
        frames, states = zip(
            reference.reset_env(key, params), ours.reset_env(key, params), strict=True
        )
        return frames, jax.lax.scan(step, states, jax.random.split(key, STEPS))[1]

    frames, (is_same, rewards, enemies, loads) = play(jax.random.split(jax.random.key(0), GAMES))
    np.testing.assert_array_equal(*frames)
    assert is_same.all(), np.argmin(is_same, axis=1)
    assert (loads.max(), rewards.max() > 2, enemies.max() > 22) == (6, True, True)
