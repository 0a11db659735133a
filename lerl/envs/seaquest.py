"""MinAtar's Seaquest (Young and Tian, 2019), with the frames that gymnax gives for the same keys.

gymnax keeps packed lists of 100 things of each kind, and tests each of 100 bullets against 100
targets, which costs more than learning does. Here each thing stays in a slot, and there are only as
many slots as the rules can fill.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnax.environments import spaces
from gymnax.environments.environment import Environment

_SIZE = 10
_LEFT, _UP, _RIGHT, _DOWN, _FIRE = range(1, 6)
_FULL_OXYGEN, _FULL_LOAD = 200, 6
# In steps. Enemies come and move more often each time that the player surfaces.
_FIRST_ENEMY_PERIOD, _DIVER_PERIOD = 20, 30
_FIRST_PAUSE, _SHORTEST_PAUSE = 5, 2
_PLAYER_RELOAD, _ENEMY_RELOAD = 5, 10
# A thing's longest life, over the shortest time between two of them.
_ENEMY_SLOTS, _DIVER_SLOTS, _SHOT_SLOTS = 30, 2, 2


class _Things(NamedTuple):
    """Each array has an entry for each slot. A thing moves a cell when its `pause` is 0."""

    is_there: jax.Array
    x: jax.Array
    y: jax.Array
    heading: jax.Array  # 1 to the right, and -1 to the left.
    pause: jax.Array
    birth: jax.Array  # Of two in one cell, the older is met first.

    @classmethod
    def none(cls, slots: int) -> "_Things":
        return cls(jnp.zeros(slots, bool), *jnp.zeros((5, slots), jnp.int32))

    def free_slot(self, is_wanted: jax.Array) -> jax.Array:
        return is_wanted & (jnp.arange(len(self.x)) == jnp.argmin(self.is_there))

    def put(self, slots: jax.Array, *values: Any) -> "_Things":
        return jax.tree.map(
            lambda new, old: jnp.where(slots, new, old), _Things(slots, *values), self
        )

    def without(self, slots: jax.Array) -> "_Things":
        return self._replace(is_there=self.is_there & ~slots)

    def at(self, x: jax.Array, y: jax.Array) -> jax.Array:
        return self.is_there & (self.x == x) & (self.y == y)

    def moved(self, next_pause: Any = 0) -> "_Things":
        moves = self.pause == 0
        x, pause = self.x + self.heading * moves, jnp.where(moves, next_pause, self.pause - 1)
        return self._replace(x=x, pause=pause).without((x < 0) | (x >= _SIZE))


class _State(NamedTuple):
    time: jax.Array
    x: jax.Array
    y: jax.Array
    heading: jax.Array
    reload: jax.Array
    oxygen: jax.Array
    load: jax.Array  # The divers on board. As in MinAtar, a full load leaves -1 behind.
    level: jax.Array  # How often the player has surfaced.
    enemy_timer: jax.Array
    shots: _Things
    divers: _Things
    enemies: _Things
    # These three have the enemies' slots. A submarine's shot is gone before it has reloaded.
    is_submarine: jax.Array
    enemy_reloads: jax.Array
    enemy_shots: _Things

    @property
    def enemy_pause(self) -> jax.Array:
        return jnp.maximum(_FIRST_PAUSE - self.level // 2, _SHORTEST_PAUSE)


class Seaquest(Environment):
    name = "Seaquest-MinAtar"

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(_FIRE + 1)

    def reset_env(self, key: jax.Array, params: Any) -> tuple[jax.Array, _State]:
        state = _State(
            **dict.fromkeys(("time", "y", "reload", "load", "level"), jnp.int32(0)),
            x=jnp.int32(_SIZE // 2),
            heading=jnp.int32(-1),
            oxygen=jnp.int32(_FULL_OXYGEN),
            enemy_timer=jnp.int32(_FIRST_ENEMY_PERIOD),
            shots=_Things.none(_SHOT_SLOTS),
            divers=_Things.none(_DIVER_SLOTS),
            enemies=_Things.none(_ENEMY_SLOTS),
            is_submarine=jnp.zeros(_ENEMY_SLOTS, bool),
            enemy_reloads=jnp.zeros(_ENEMY_SLOTS, jnp.int32),
            enemy_shots=_Things.none(_ENEMY_SLOTS),
        )
        return _frame(state), state

    def step_env(self, key: jax.Array, state: _State, action: Any, params: Any) -> tuple[Any, ...]:
        enemy_key, diver_key = jax.random.split(key)
        was_under_water = state.y > 0
        state = _steer(_add_diver(_add_enemy(state, enemy_key), diver_key), action)
        state = _rescue(state._replace(shots=state.shots.moved()))
        state = _rescue(state._replace(divers=state.divers.moved(_FIRST_PAUSE)))
        state, hits, is_sunk = _fight(state)
        state, bonus, has_failed = _breathe(state, was_under_water & (state.y == 0))
        state = state._replace(time=state.time + 1)
        return _frame(state), state, (hits + bonus).astype(jnp.float32), is_sunk | has_failed, {}


def _entrance(goes_right: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns a newcomer's x, y and heading."""
    row = jax.random.randint(key, (), 1, _SIZE - 1)
    return jnp.where(goes_right, 0, _SIZE - 1), row, jnp.where(goes_right, 1, -1)


def _add_enemy(state: _State, key: jax.Array) -> _State:
    kind_key, row_key = jax.random.split(key)
    side, kind = jax.random.uniform(kind_key, (2,))
    x, y, heading = _entrance(side < 1 / 2, row_key)
    enemies, is_due = state.enemies, state.enemy_timer == 0
    is_oncoming = enemies.is_there & (enemies.y == y) & (enemies.heading != heading)
    slot = enemies.free_slot(is_due & ~is_oncoming.any())
    period = jnp.maximum(_FIRST_ENEMY_PERIOD - state.level, 1)
    return state._replace(
        enemies=enemies.put(slot, x, y, heading, state.enemy_pause, state.time),
        is_submarine=jnp.where(slot, kind < 1 / 3, state.is_submarine),
        enemy_reloads=jnp.where(slot, _ENEMY_RELOAD, state.enemy_reloads),
        enemy_timer=jnp.where(is_due, period, state.enemy_timer) - 1,
    )


def _add_diver(state: _State, key: jax.Array) -> _State:
    side_key, row_key = jax.random.split(key)
    entrance = _entrance(jax.random.bernoulli(side_key), row_key)
    slot = state.divers.free_slot((state.time > 0) & (state.time % _DIVER_PERIOD == 0))
    return state._replace(divers=state.divers.put(slot, *entrance, _FIRST_PAUSE, state.time))


def _steer(state: _State, action: jax.Array) -> _State:
    across = jnp.int32(action == _RIGHT) - (action == _LEFT)
    down = jnp.int32(action == _DOWN) - (action == _UP)
    fires = (action == _FIRE) & (state.reload == 0)
    shot = state.x, state.y, state.heading, 0, state.time
    return state._replace(
        x=jnp.clip(state.x + across, 0, _SIZE - 1),
        y=jnp.clip(state.y + down, 0, _SIZE - 2),  # The last row has the gauges.
        heading=jnp.where(across == 0, state.heading, across),
        shots=state.shots.put(state.shots.free_slot(fires), *shot),
        reload=jnp.maximum(jnp.where(fires, _PLAYER_RELOAD, state.reload) - 1, 0),
    )


def _rescue(state: _State) -> _State:
    divers = state.divers
    is_met = divers.at(state.x, state.y)
    older = (is_met & (divers.birth < divers.birth[:, None])).sum(axis=1)
    boards = is_met & (state.load + older < _FULL_LOAD)
    return state._replace(divers=divers.without(boards), load=state.load + boards.sum())


def _fight(state: _State) -> tuple[_State, jax.Array, jax.Array]:
    """Settles collisions. Returns the state, the enemies hit, and whether the player was."""
    is_submarine, player = state.is_submarine, (state.x, state.y)
    shots, before = _strike(state.shots, state.enemies, ~is_submarine)
    shots, before = _strike(shots, before, is_submarine)
    moved = before.moved(state.enemy_pause)
    shots, enemies = _strike(shots, moved, is_submarine)
    shots, enemies = _strike(shots, enemies, ~is_submarine)

    fires = enemies.is_there & is_submarine & (state.enemy_reloads == 0)
    fired = state.enemy_shots.put(fires, enemies.x, enemies.y, enemies.heading, 0, 0)
    flown = fired.moved()
    is_sunk = before.at(*player) | moved.at(*player) | fired.at(*player) | flown.at(*player)
    reloads = jnp.where(fires, _ENEMY_RELOAD, jnp.maximum(state.enemy_reloads - 1, 0))
    hits = (state.shots.is_there & ~shots.is_there).sum()
    state = state._replace(shots=shots, enemies=enemies, enemy_shots=flown, enemy_reloads=reloads)
    return state, hits, is_sunk.any()


def _strike(shots: _Things, enemies: _Things, is_target: jax.Array) -> tuple[_Things, _Things]:
    """Lets each shot take one target with it. No two shots are ever in one cell."""
    meets = enemies.at(shots.x[:, None], shots.y[:, None]) & is_target & shots.is_there[:, None]
    oldest = jnp.where(meets, -enemies.birth, -jnp.iinfo(jnp.int32).max).max(axis=1, keepdims=True)
    is_hit = meets & (-enemies.birth == oldest)
    return shots.without(meets.any(axis=1)), enemies.without(is_hit.any(axis=0))


def _breathe(state: _State, surfaces: jax.Array) -> tuple[_State, jax.Array, jax.Array]:
    """Uses or refills air. Returns the state, any bonus, and whether the player has failed."""
    is_full = state.load == _FULL_LOAD
    bonus = jnp.where(surfaces & is_full, _oxygen_gauge(state), 0)
    has_failed = (state.oxygen <= 0) | (surfaces & (state.load == 0))
    state = state._replace(
        oxygen=jnp.where(surfaces, _FULL_OXYGEN, state.oxygen - (state.y > 0)),
        load=jnp.where(surfaces & is_full, -1, state.load - surfaces),
        level=state.level + surfaces,
    )
    return state, bonus, has_failed


def _oxygen_gauge(state: _State) -> jax.Array:
    return state.oxygen * _SIZE // _FULL_OXYGEN


def _frame(state: _State) -> jax.Array:
    """Draws [row, column, channel]. Each row of a channel is drawn as a word, with a bit a cell."""
    cells = jnp.arange(_SIZE)

    def marks(x: Any, y: Any, is_there: Any = True) -> jax.Array:
        # One bit up, so that a trail just off the left edge has one too.
        return jax.lax.reduce_or(jnp.where(is_there & (y == cells[:, None]), 1 << (x + 1), 0), [1])

    def bodies(things: _Things, shown: Any = True) -> jax.Array:
        return marks(things.x, things.y, things.is_there & shown)

    def trails(things: _Things) -> jax.Array:
        return marks(things.x - things.heading, things.y, things.is_there)

    last = _SIZE - 1
    channels = [
        marks(state.x, state.y),
        marks(state.x - state.heading, state.y),
        bodies(state.shots),
        trails(state.enemies) | trails(state.divers),
        bodies(state.enemy_shots),
        bodies(state.enemies, ~state.is_submarine),
        bodies(state.enemies, state.is_submarine),
        marks(cells, last, cells < _oxygen_gauge(state)),
        marks(cells, last, (cells >= last - state.load) & (cells < last)),
        bodies(state.divers),
    ]
    words = jnp.stack(channels, axis=1)
    return (words[:, None] >> (cells[:, None] + 1) & 1).astype(jnp.float32)
