"""Environments with legal actions, actions in parts, bounds, and numbers in their last info."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnax.environments import spaces as gymnax_spaces
from gymnax.environments.bsuite.bandit import SimpleBandit


class Doors(gymnasium.Env):
    """Three rooms, in each of which two of four doors are open. The higher open door pays 1."""

    action_space = spaces.Discrete(4, start=1)
    observation_space = spaces.Box(0, 1, (4,))
    metadata = {"render_modes": []}  # noqa: RUF012

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.room = self.total = 0
        return self.enter()

    def enter(self):
        self.mask = self.np_random.permutation(np.int8([0, 0, 1, 1]))
        return np.float32(self.mask), {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action - 1], "That door is locked."
        reward = float(action - 1 == np.flatnonzero(self.mask)[-1])
        self.room, self.total = self.room + 1, self.total + reward
        seen, info = self.enter()
        if self.room == 3:  # With no mask, as many give at the end.
            info = {"is_success": self.total == 3, "tally": {"paid": self.total}, "word": "bye"}
            info |= {"=member": 7} if self.total == 3 else {}
        return seen, reward, self.room == 3, False, info


class DoorsInSight(gymnasium.ObservationWrapper):
    def __init__(self):
        super().__init__(Doors())
        self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(4))

    def reset(self, **options):
        return super().reset(**options)[0], {}

    def observation(self, observation):
        return {"action_mask": np.int8(observation)}


def vector_of_doors():
    return gymnasium.vector.SyncVectorEnv([Doors] * 2, autoreset_mode="SameStep")


class DeadEnd(Doors):
    def enter(self):
        seen, info = super().enter()
        return seen, {"action_mask": 0 * self.mask} if self.room == 2 else info


class TooFewDoors(Doors):
    def enter(self):
        return super().enter()[0], {"action_mask": [1, 1]}


class Dials(gymnasium.Env):
    """One step. Each dial pays 1 at its highest legal setting, which is 3 and 1."""

    action_space = spaces.MultiDiscrete([4, 2], start=[1, 0])
    observation_space = spaces.Box(0, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {"action_mask": (np.int8([1, 1, 1, 0]), np.int8([1, 1]))}

    def step(self, action):
        assert self.action_space.contains(action)
        assert action[0] < 4
        return np.ones(1, np.float32), float(sum(action == (3, 1))), True, False, {}


class Switches(gymnasium.Env):
    """One step. Each of four switches pays 1 in its right position."""

    action_space = spaces.MultiBinary([2, 2])
    observation_space = spaces.Box(0, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return np.ones(1, np.float32), float((action == [[1, 0], [0, 1]]).sum()), True, False, {}


class Thermostat(Switches):
    """One step. It pays at most 0, for a temperature of 900 and an opening of 0.002."""

    action_space = spaces.Box(np.float32([200, 0]), np.float32([1200, 0.01]))

    def step(self, action):
        assert self.action_space.contains(action)
        misses = (action - (900, 0.002)) / (500, 0.005)
        return np.ones(1, np.float32), -float(misses @ misses), True, False, {}


class CompiledDoors(SimpleBandit):
    """Ten steps, in each of which one of three doors is open. `locked` counts the others' tries."""

    open_until = 10

    def action_space(self, params=None):
        return gymnax_spaces.Discrete(3)

    def seen(self, time):
        return {"action_mask": (jnp.arange(3) == time % 3) & (time < self.open_until)}

    def reset_env(self, key, params):
        return self.seen(0), {"time": 0, "locked": 0}

    def step_env(self, key, state, action, params):
        time, locked = state["time"] + 1, state["locked"] + (action != state["time"] % 3)
        state = {"time": time, "locked": locked}
        return self.seen(time), state, jax.random.uniform(key), time == 10, state

    def is_truncated(self, state, params):
        return False


class CompiledDeadEnd(CompiledDoors):
    open_until = 5
