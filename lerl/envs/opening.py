"""Opens whichever kind of environment a user's function returns, and closes it again."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from lerl.common.errors import InputError
from lerl.envs.compiled import CompiledEnvironment
from lerl.envs.gym import OLD_API_ADVICE, on_host
from lerl.envs.stepped import HostEnvironment

_blocks: list[contextlib.ExitStack] = []


@contextlib.contextmanager
def closing_environments() -> Iterator[None]:
    """Closes each environment that any thread opens in the block, however the block ends."""
    with contextlib.ExitStack() as stack:
        _blocks.append(stack)
        try:
            yield
        finally:
            _blocks.remove(stack)


def close_later(close: Callable[[], None]) -> None:
    """Has the innermost block of `closing_environments` call `close` as it ends."""
    if _blocks:
        _blocks[-1].callback(close)


def open_environment(create: Callable[[], Any]) -> CompiledEnvironment | HostEnvironment:
    """Calls `create`, which may return a Gymnasium or gymnax environment, or gymnax's pair."""
    made = create()
    if (stepped := on_host(made)) is not None:
        close_later(stepped.close)
        return stepped
    match made:
        case CompiledEnvironment():
            return made
        case (environment, params) if _is_gymnax(environment):
            return CompiledEnvironment.of(environment, params)
        case _ if _is_gymnax(made):
            return CompiledEnvironment.of(made)
    advice = f" {OLD_API_ADVICE}" if hasattr(made, "step") and hasattr(made, "action_space") else ""
    raise InputError(
        "The function that creates the environment must return a Gymnasium or gymnax "
        f"environment, not {type(made).__name__}.{advice}"
    )


def _is_gymnax(environment: Any) -> bool:
    """Knows gymnax's environments by their attributes, since its wrappers share no base class."""
    return hasattr(environment, "default_params") and hasattr(environment, "step_env")
