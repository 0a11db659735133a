"""The two ways to run a lifetime's lessons, which give the same results.

Each returns the last state, the lessons along a first axis, and how to play what was learned.
Learning ends early if the body's promise is below the `bar`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from darlei.learning.fitness import Play, playing
from darlei.learning.lesson import Lesson, LifetimeState, is_sound, learn
from darlei.learning.promise import judged_after, promise
from darlei.learning.rollout import Trajectory, rollout
from darlei.settings import Upbringing
from darlei.tasks.environment import Environment, Episodes

# The host waits only this often, to report progress and to look for divergence.
_CHECKS_PER_LIFETIME = 20

Learned = tuple[LifetimeState, Lesson, Play]


def lesson_by_lesson(
    state: LifetimeState,
    environment: Environment,
    settings: Upbringing,
    report: Callable[[int], None],
    bar: float = -math.inf,
) -> Learned:
    """For physics on the host. The update is compiled apart, so that JAX's cache can keep it."""
    lessons, lifetime = [], settings.lifetime
    everyone, has_joint = np.ones(len(state.episodes.length), bool), environment.body.has_joint
    for done in range(1, lifetime.num_updates + 1):
        state, trajectory = _play(state, environment, True, everyone, settings)
        state, lesson = learn(state, trajectory, has_joint, settings.ppo)
        lessons.append(lesson)
        if done == judged_after(settings) and promise(_stacked(lessons).metrics, settings) < bar:
            break
        if done % max(lifetime.num_updates // _CHECKS_PER_LIFETIME, 1) == 0:
            if not is_sound(state):
                break
            report(done * lifetime.batch_size)
    return state, _stacked(lessons), playing(state.learner.agent, environment, settings)


def in_one_call(
    state: LifetimeState, environment: Environment, settings: Upbringing, bar: float = -math.inf
) -> Learned:
    """For physics on the device, which then never waits for the host.

    The same program plays the fitness episodes, so a shape of body compiles its physics once.
    """
    lowest = jax.device_put(np.float32(bar))
    learned = _run(state, environment, jax.device_put(np.True_), lowest, settings)
    done, lessons = jax.device_get((learned.done, learned.lessons))

    def play(episodes: Episodes, key: jax.Array, _: Any) -> tuple[Episodes, Trajectory, jax.Array]:
        start = LifetimeState(learned.state.learner, episodes, key)
        played = _run(start, environment, jax.device_put(np.False_), lowest, settings)
        return played.state.episodes, played.trajectory, played.state.key

    return learned.state, jax.tree.map(lambda rows: rows[:done], lessons), play


class _Progress(NamedTuple):
    done: jax.Array
    state: LifetimeState
    trajectory: Trajectory
    lessons: Lesson


@functools.partial(jax.jit, static_argnames="settings")
def _run(
    state: LifetimeState,
    environment: Environment,
    learns: jax.Array,
    bar: jax.Array,
    settings: Upbringing,
) -> _Progress:
    """Every lesson of a lifetime if it `learns`, and otherwise one rollout with the mean action."""
    updates, everyone = settings.lifetime.num_updates, jnp.ones(len(state.episodes.length), bool)
    play = functools.partial(
        _play, environment=environment, explore=learns, awake=everyone, settings=settings
    )
    study = functools.partial(learn, has_joint=environment.body.has_joint, settings=settings.ppo)
    trajectory = _zeros(jax.eval_shape(play, state)[1])
    no_lesson = _zeros(jax.eval_shape(study, state, trajectory)[1])

    def goes_on(now: _Progress) -> jax.Array:
        is_judged = now.done == judged_after(settings)
        is_hopeless = is_judged & (promise(now.lessons.metrics, settings) < bar)
        return (now.done < jnp.where(learns, updates, 1)) & is_sound(now.state) & ~is_hopeless

    def next_lesson(now: _Progress) -> _Progress:
        state, trajectory = play(now.state)
        state, lesson = jax.lax.cond(
            learns, study, lambda *_: (state, no_lesson), state, trajectory
        )
        lessons = jax.tree.map(lambda rows, row: rows.at[now.done].set(row), now.lessons, lesson)
        return _Progress(now.done + 1, state, trajectory, lessons)

    start = _Progress(jnp.int32(0), state, trajectory, _zeros(no_lesson, updates))
    return jax.lax.while_loop(goes_on, next_lesson, start)


def _play(
    state: LifetimeState, environment: Environment, explore: Any, awake: Any, settings: Upbringing
) -> tuple[LifetimeState, Trajectory]:
    learner, episodes, key = state
    episodes, steps, key = rollout(
        learner.agent, environment, episodes, key, explore, awake, settings
    )
    return LifetimeState(learner, episodes, key), steps


def _stacked(lessons: list[Lesson]) -> Lesson:
    return jax.tree.map(lambda *rows: np.stack(rows), *jax.device_get(lessons))


def _zeros(shapes: Any, *leading: int) -> Any:
    return jax.tree.map(lambda like: jnp.zeros((*leading, *like.shape), like.dtype), shapes)
