"""Lets a compiled loop call objects on the host, such as emulators and compressed frames.

Compiled code names an object by a number, so one program serves every member and every phase.
"""

import abc
import ctypes
import functools
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from lerl.common.stopping import raise_if_stopped

# Each is called as `stage(object, *results, *arguments)`, and fills the results in place.
Stages = Sequence[Callable[..., None]]

_lent: dict[int, tuple["Line", Any]] = {}
_numbers = itertools.count(1)
_thread = threading.local()


class Handle(NamedTuple):
    """A member's object on the host, as compiled code holds it."""

    words: jax.Array  # Its number, which is 0 for none, and whether the host asks for a pause.

    @property
    def asks_for_pause(self) -> jax.Array:
        return self.words[1] != 0


class OnHost(abc.ABC):
    """A part of a group's state that stays on the host, with a row for each member."""

    @abc.abstractmethod
    def rows(self) -> Sequence[Any]:
        """Returns the object that each member's calls reach."""

    def stand_in(self, handle: Handle) -> Any:
        """Returns the pytree that takes this part's place in compiled code."""
        return handle

    @abc.abstractmethod
    def to_arrays(self, member: int) -> Iterator[tuple[str, np.ndarray]]:
        """Yields a member's row as named arrays, for a checkpoint."""

    @abc.abstractmethod
    def restore(self, member: int, read: Callable[[str], np.ndarray]) -> None:
        """Fills a member's empty row from what `to_arrays` gave."""


class Line:
    """Connects compiled code to a group's objects, for the span of a `with` block.

    XLA would turn an exception into its own. So the first is kept in `failure` for the caller to
    raise, and later calls do nothing. A signal or `cancelled` ends the calls in the same way.
    """

    def __init__(self, cancelled: threading.Event) -> None:
        self.failure: BaseException | None = None
        self.deadline = math.inf  # From then on, each call asks for a pause.
        self._cancelled, self._numbers = cancelled, list[int]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for number in self._numbers:
            del _lent[number]

    def lend(self, tree: Any) -> Any:
        """Returns the tree with a stand-in for each of its parts that is `OnHost`."""

        def lent(part: OnHost) -> Any:
            entries = {next(_numbers): (self, row) for row in part.rows()}
            _lent.update(entries)
            self._numbers += entries
            return part.stand_in(Handle(np.int32([(number, 0) for number in entries])))  # type: ignore[arg-type]

        return jax.tree.map(lambda leaf: lent(leaf) if isinstance(leaf, OnHost) else leaf, tree)

    @staticmethod
    def take_back(original: Any, returned: Any) -> Any:
        """Returns the tree that compiled code `returned`, with the parts of `original` back."""
        return jax.tree.map(
            lambda was, now: was if isinstance(was, OnHost) else now, original, returned
        )

    def attempt(self, stage: Callable[..., None], target: Any, arrays: Sequence[Any]) -> bool:
        """Runs a stage unless an earlier one has failed, and tells whether to pause."""
        if self.failure is None and not self._cancelled.is_set():
            try:
                raise_if_stopped()
                stage(target, *arrays)
                return time.monotonic() > self.deadline
            except BaseException as error:  # An environment is anyone's code.
                self.failure = error
        return True


def call(
    stages: Stages,
    results: Sequence[jax.ShapeDtypeStruct],
    handle: Handle,
    *arguments: jax.Array,
    enabled: Any = True,
) -> tuple[Any, ...]:
    """Runs the `stages` on a member's object from compiled code.

    Under `vmap` it is one call, in which all members pass a stage before any takes the next. So
    their emulators can work side by side.

    Returns:
        The handle, whose use keeps later calls in order, and then the `results`. Those are
        undefined if the call is not `enabled`.
    """

    def on_host(words: jax.Array, *arguments: jax.Array) -> list[jax.Array]:
        shapes = [jax.ShapeDtypeStruct(words.shape, words.dtype)]
        shapes += [jax.ShapeDtypeStruct((*words.shape[:-1], *r.shape), r.dtype) for r in results]
        if hands_over_memory():
            serve = functools.partial(_serve_in_place, stages)
            return buffer_callback(serve, shapes, has_side_effect=True)(words, *arguments)
        return io_callback(
            functools.partial(_serve_copies, stages, shapes), shapes, words, *arguments
        )

    batched = custom_vmap(on_host)

    @batched.def_vmap
    def _(size: int, is_batched: Sequence[bool], *given: jax.Array) -> tuple[Any, Any]:
        pairs = zip(given, is_batched, strict=True)
        rows = [x if has_rows else jnp.broadcast_to(x, (size, *x.shape)) for x, has_rows in pairs]
        return on_host(*rows), [True] * (1 + len(results))

    words, *found = batched(handle.words * enabled, *arguments)
    return Handle(words if enabled is True else jnp.where(enabled, words, handle.words)), *found


def hands_over_memory() -> bool:
    """Tells whether NumPy can read XLA's own buffers, which costs a tenth of copying them."""
    return jax.default_backend() == "cpu"


def _serve_in_place(stages: Stages, _context: Any, results: Any, *arguments: Any) -> None:
    _serve(stages, [*map(np.asarray, results)], [*map(np.asarray, arguments)])


def _serve_copies(stages: Stages, shapes: Any, *arguments: Any) -> list[np.ndarray]:
    results = [np.zeros(each.shape, each.dtype) for each in shapes]
    _serve(stages, results, [*map(np.asarray, arguments)])
    return results


def _serve(stages: Stages, results: list[np.ndarray], arguments: list[np.ndarray]) -> None:
    """Runs the stages for each member. The first result and the first argument are the handles."""
    if not hasattr(_thread, "is_known"):
        # Or Python would make a state for XLA's thread in each call, which costs more than a step.
        _thread.is_known = ctypes.pythonapi.PyGILState_Ensure()
    answers, arrays = results[0], results[1:] + arguments[1:]
    answers[...] = arguments[0]
    members = [(answers, arrays)]
    if answers.ndim > 1:
        members = [(words, [a[row, ...] for a in arrays]) for row, words in enumerate(answers)]
    for stage in stages:
        for words, own in members:
            if number := words.item(0):
                line, target = _lent[number]
                words[1] = line.attempt(stage, target, own)
