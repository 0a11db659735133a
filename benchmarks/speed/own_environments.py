"""Environments as users bring them. The module is light, since processes of their own import it."""

import time

import gymnasium


def cartpole() -> gymnasium.Env:
    return gymnasium.make("CartPole-v1")


class _Busy(gymnasium.Wrapper):
    def step(self, action):
        until = time.thread_time() + 1e-3
        while time.thread_time() < until:
            sum(range(200))
        return super().step(action)


def slow_cartpole() -> gymnasium.Env:
    """Returns a CartPole that spends a millisecond in Python on each step."""
    return _Busy(cartpole())
