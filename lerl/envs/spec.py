"""What the rest of LERL knows of an environment."""

import copy
import dataclasses
import math
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from lerl.common.errors import InputError, suggestion
from lerl.common.settings import Count, Natural, Range, Settings


@dataclasses.dataclass(frozen=True)
class AtariPreprocessing(Settings):
    """The arguments of `create_atari_environment` that change what a member sees."""

    frame_skip: Count = 4
    terminal_on_life_loss: bool = False
    # ale-py's resizing only shrinks, and a screen is 160 pixels wide.
    screen_size: Annotated[Count, Range(at_most=160)] = 84
    max_noops: Natural = 0

    @property
    def changes(self) -> dict[str, Any]:
        """Returns the settings that differ from Dopamine's defaults."""
        usual = vars(AtariPreprocessing())
        return {name: value for name, value in vars(self).items() if value != usual[name]}


@dataclasses.dataclass(frozen=True)
class Spec:
    """What an environment shows and takes.

    Its actions are a `Box`, a `Discrete` or a flat `MultiDiscrete`, and the last two count from 0.
    With masks, it gives each frame flat and followed by its mask, so that the two travel as one.
    """

    name: str
    kind: Literal["atari", "minatar", "vector"]
    frame_shape: tuple[int, ...]
    frame_dtype: np.dtype
    action_space: spaces.Space = dataclasses.field(hash=False)
    frames_per_step: int = 1
    sticky_actions: bool | None = None  # Atari only, like the next.
    preprocessing: AtariPreprocessing = dataclasses.field(default_factory=AtariPreprocessing)
    is_classic: bool = False  # One of the four tasks for which Dopamine has files.
    time_limit: int | None = None  # In steps, if it declares one.
    has_masks: bool = False  # Whether it says which actions are legal.

    def __post_init__(self) -> None:
        space = self.action_space
        if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete):
            raise InputError(unknown_actions(self.name, space))
        if self.choices and max(self.choices) < 2:
            raise InputError(f"{self.name} must offer at least two actions.")

    @property
    def choices(self) -> tuple[int, ...]:
        """Returns the choices for each part of a discrete action, and none for a `Box`."""
        if isinstance(self.action_space, spaces.MultiDiscrete):
            return tuple(self.action_space.nvec.tolist())
        return (int(self.action_space.n),) if isinstance(self.action_space, spaces.Discrete) else ()

    @property
    def num_actions(self) -> int:
        """Returns the number of discrete actions, in which each combination of parts counts."""
        return math.prod(self.choices)

    @property
    def packed_shape(self) -> tuple[int, ...]:
        """Returns the shape of a frame together with any mask."""
        if not self.has_masks:
            return self.frame_shape
        return (math.prod(self.frame_shape) + sum(self.choices),)

    def unpacked(self, packed: Any) -> tuple[Any, Any]:
        """Returns the frames, and their masks or None."""
        if not self.has_masks:
            return packed, None
        size = math.prod(self.frame_shape)
        frames = packed[..., :size].reshape(*packed.shape[:-1], *self.frame_shape)
        return frames, packed[..., size:] != 0

    @property
    def blank_action(self) -> np.ndarray:
        """Returns zeros in the shape and type that an action has in compiled code."""
        is_real = np.issubdtype(self.action_space.dtype, np.floating)
        return np.zeros(self.action_space.shape or (), np.float32 if is_real else np.int32)

    @property
    def has_dopamines_protocol(self) -> bool:
        """Tells whether Dopamine's clipped rewards and support are the defaults."""
        return self.kind != "vector" or self.is_classic

    @property
    def network_kind(self) -> str:
        """Returns the key of its default network."""
        return "image" if self.has_plain_images else self.kind

    @property
    def has_plain_images(self) -> bool:
        """Tells whether its frames look like images, though it is neither Atari nor MinAtar."""
        return self.kind == "vector" and sum(side >= 8 for side in self.frame_shape) >= 2

    def random_actions(self, count: int) -> list[Any]:
        """Returns actions to try the environment with. They are the same in every call."""
        space = copy.deepcopy(self.action_space)
        space.seed(0)
        return [np.asarray(space.sample()).tolist() for _ in range(count)]


def unknown_actions(name: str, space: Any) -> str:
    return (
        f"{name}'s actions are {space}, and LERL needs a Box, Discrete, MultiDiscrete or "
        "MultiBinary. Map one of those to them with gymnasium.wrappers.TransformAction."
    )


class TimeStep(NamedTuple):
    """What one action led to. In a batch of environments, each field has the batch's axes."""

    frame: Any
    reward: Any
    terminated: Any
    truncated: Any
    # Learning takes this for a terminal state, and the frame stack starts again. The game goes on.
    life_lost: Any = False
    unscaled_reward: Any = None  # That of the environment itself, if a wrapper scales `reward`.
    info: Any = None  # What `infos.numbers_in` takes. In compiled code, numbers by name.

    @property
    def earned(self) -> Any:
        """Returns the reward that counts toward a return."""
        return self.reward if self.unscaled_reward is None else self.unscaled_reward

    @property
    def is_last(self) -> Any:
        """Tells whether the episode ends with this step."""
        return self.terminated | self.truncated

    @property
    def is_terminal(self) -> Any:
        """Tells whether learning counts no reward after this step."""
        return self.terminated | self.life_lost


class EnvBatch:
    """One member's environments, as a compiled loop sees them.

    `reset` and `step` are functions of one member, which pass its `simulators` along. Frames,
    actions and flags have an axis for the environment.
    """

    def reset(self, simulators: Any, seed: Any) -> tuple[Any, Any]:
        """Starts every episode. Returns the simulators and the first frames."""
        raise NotImplementedError

    def step(
        self, simulators: Any, actions: Any, is_last: Any, is_taken: Any
    ) -> tuple[Any, TimeStep, Any]:
        """Steps each environment, and starts a new episode where one ends or `is_last`.

        If the step is not `is_taken`, the simulators stay as they are, and the rest is undefined.

        Returns:
            The simulators, what the actions led to, and the frames to act on next.
        """
        raise NotImplementedError

    def unstarted(self, members: int) -> Any:
        """Returns the simulators that `reset` takes, for a group of members."""
        return None

    def prepare(self, simulators: Any) -> Iterator[None]:
        """Readies a group's simulators on the host, and pauses now and then."""
        return iter(())

    def exchange_statistics(self, simulators: Any, given: Any, frozen: bool = False) -> Any:
        """Returns the statistics of a group's normalisers, and then sets any that are `given`."""
        return None

    def info_names(self) -> list[str]:
        """Names the numbers of `TimeStep.info`, which the loop then sums up."""
        return []

    def take_infos(self, simulators: Any) -> dict[str, np.ndarray]:
        """Returns the means of episodes' last infos by member, if it has kept them itself."""
        return {}

    def put_away(self, simulators: Any) -> None:
        """Takes back a group's simulators whose episodes are over, so that others can use them."""

    def asks_for_pause(self, simulators: Any) -> Any:
        """Tells a compiled loop that its time slice is over."""
        return False


def match_name(given: Any, known: Iterable[str], setting: str) -> str:
    """Returns the known name that `given` spells, whatever its case and separators."""

    def letters(name: str) -> str:
        return re.sub(r"[\s_-]", "", name).lower()

    names = {letters(name): name for name in known}
    if not isinstance(given, str):
        raise InputError(f"{setting} must be a name in quotes, not {given!r}.")
    if letters(given) not in names:
        listed = f" Choose from {', '.join(names.values())}." if len(names) < 10 else ""
        hint = suggestion(given, names.values()) or listed
        raise InputError(f"{setting} is {given!r}, which is not known.{hint}")
    return names[letters(given)]
