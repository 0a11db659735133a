"""Environments with the quirks that users' own have."""

import os
import sqlite3
import time

import gymnasium
import gymnax
import jax.numpy as jnp
import numpy as np
from gymnasium.wrappers import NormalizeObservation
from gymnax.environments.classic_control import CartPole
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper


class Countdown(gymnasium.Env):
    """Is truncated after two steps. The second pays its action, and the first nothing."""

    observation_space = gymnasium.spaces.Box(0, 2, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 2
        return np.float32([self.left]), {}

    def step(self, action):
        self.left -= 1
        is_over = not self.left
        return np.float32([self.left]), self.pay(action * is_over), False, is_over, {}

    def pay(self, amount):
        return float(amount)


class OldStep(Countdown):
    def step(self, action):
        return super().step(action)[:4]


class OldReset(Countdown):
    def reset(self):
        return np.float32([2])


class PaysInArrays(Countdown):
    def pay(self, amount):
        return np.float32([amount])


class PaysNan(Countdown):
    """At its 250th step, which is later than the check before a run goes."""

    payments = 0

    def pay(self, amount):
        self.payments += 1
        return np.nan if self.payments == 250 else float(amount)


class Unseeded(Countdown):
    def pay(self, amount):
        return np.random.default_rng().random()


class Tiring(Countdown):
    """Pays less with each step that it has ever taken."""

    strength = 1.0

    def pay(self, amount):
        self.strength *= 0.99
        return self.strength


class Counted(PaysNan):
    num_open = 0

    def __init__(self):
        Counted.num_open += 1

    def close(self):
        Counted.num_open -= 1


def normalised():
    return NormalizeObservation(Countdown())


def flattened_catch():
    environment, params = gymnax.make("Catch-bsuite")
    return FlattenObservationWrapper(environment), params


class CartPoleByName(CartPole):
    def get_obs(self, state, params=None, key=None):
        return {"pole": jnp.array([state.theta, state.theta_dot]), "cart": state.x}


def logged_cartpole_by_name():
    return LogWrapper(CartPoleByName())


class Spot(gymnasium.Env):
    """One step, which pays for naming the half of the picture that has a spot in it."""

    observation_space = gymnasium.spaces.Box(0, 255, (12, 16, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        row, self.column = self.np_random.integers((10, 14))
        self.picture = np.zeros((12, 16, 3), np.uint8)
        self.picture[row : row + 3, self.column : self.column + 3] = 255
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action == (self.column >= 7)), True, False, {}


class Ledger(Countdown):
    """Reads what it pays from SQLite, whose connection belongs to the thread that opened it."""

    def __init__(self):
        self.database = sqlite3.connect(":memory:")

    def pay(self, amount):
        return self.database.execute("select ? * 1.0", [int(amount)]).fetchone()[0]

    def close(self):
        self.database.close()


class PaysByJax(Countdown):
    def pay(self, amount):
        return float(jnp.float32(amount) * 1)


class Slow(Countdown):
    def pay(self, amount):
        time.sleep(1e-3)
        return float(amount)


class OutOfStockError(Exception):
    pass


class RunsOut(Countdown):
    """Fails at its 250th step, which is later than the check before a run goes."""

    payments = 0

    def pay(self, amount):
        self.payments += 1
        if self.payments == 250:
            raise OutOfStockError("No coins are left.")
        return float(amount)


class Crashes(RunsOut):
    def pay(self, amount):
        if self.payments == 200:
            os._exit(7)
        return super().pay(amount)


def three_countdowns():
    return gymnasium.vector.SyncVectorEnv([Countdown] * 3)


def countdowns_in_processes():
    return gymnasium.vector.AsyncVectorEnv([Countdown] * 3, context="spawn")


def native_cartpoles():
    return gymnasium.make_vec("CartPole-v1", 3)


def wrapped_native_cartpoles():
    return gymnasium.wrappers.vector.TransformReward(native_cartpoles(), abs)


class Dial(gymnasium.Env):
    """One step, which pays for setting two dials near 0.5 and -0.25."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        return np.float32([1]), {}

    def step(self, action):
        assert action in self.action_space
        return np.float32([1]), -np.square(action - [0.5, -0.25]).sum(), True, False, {}
