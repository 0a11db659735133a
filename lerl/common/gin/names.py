"""Says what a name in Gin stands for: one of a system's own, a configurable or a function."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from types import ModuleType
from typing import Any

from lerl.common.gin import registry
from lerl.common.gin.parse import PARSED, Binding, Reference, in_scope
from lerl.common.gin.registry import Configurable


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The Gin names that a system has of its own.

    Attributes:
        selectors: The names of its groups of settings, such as `Runner`.
        parts: The functions and classes that `@name` finds without an `import` line.
        open_modules: Dopamine's modules whose configurables are bound as a user's own are.
    """

    selectors: Collection[str] = ()
    parts: Mapping[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    open_modules: Collection[str] = ()

    def __contains__(self, selector: str) -> bool:
        return selector in self.selectors or selector in self.parts


class Namespace:
    """The names of a `vocabulary`, of the imported `modules`, and of Gin's registry."""

    def __init__(self, vocabulary: Vocabulary, modules: Sequence[ModuleType]) -> None:
        self.ours, self._modules = vocabulary, modules
        self.users_modules = list(filter(registry.is_users_module, map(_name_of, modules)))

    def find(self, selector: str) -> Callable[..., Any] | None:
        """Returns the function or class that `@selector` refers to."""
        entry = self.configurable(selector)
        return (
            self.ours.parts.get(selector)
            or self._imported(selector)
            or self.ours.parts.get(selector.rpartition(".")[2])
            or (entry and entry.wrapper)
        )

    def configurables(self, selector: str | None = None) -> list[Configurable]:
        """Returns the configurables that Gin may bind, of those that answer to `selector`."""
        return list(filter(self._may_be_bound, registry.registered(selector)))

    def configurable(self, selector: str) -> Configurable | None:
        """Returns the one that has this name in Gin, or else in one of the imported modules."""
        entries = registry.registered(selector)
        if not entries and (entry := registry.registration_of(self._imported(selector))):
            entries = [entry]
        entries = list(filter(self._may_be_bound, entries))
        return entries[0] if len(entries) == 1 else None

    def in_one_spelling(self, binding: Binding) -> Binding | None:
        """Names a user's configurable in full, unless the binding uses its function's bare name.

        Returns None for what the process has bound for Dopamine itself, or for the other system.
        """
        entry, selector = self.configurable(binding.selector), binding.selector
        if entry and registry.is_users(entry):
            if selector == getattr(entry.wrapped, "__name__", None):
                return binding
            return dataclasses.replace(binding, selector=entry.selector, needs_module=True)
        if selector.startswith("__main__."):  # Another program's class must not pass for ours.
            return dataclasses.replace(binding, needs_module=binding.owner in self.ours)
        is_foreign = not entry and binding.owner not in self.ours
        return None if binding.origin == PARSED and is_foreign else binding

    def gins_own(self, reference: Reference) -> Reference | None:
        """Returns the reference with its name in full, if it is to a user's configurable."""
        is_ours = reference.selector in self.ours.parts
        entry = None if is_ours else self.configurable(reference.selector)
        if entry is None or not registry.is_users(entry):
            return None
        return Reference(in_scope(reference.scope, entry.selector), reference.called)

    def parts_to_suggest(self) -> list[str]:
        own = [key for m in self._modules for key, item in vars(m).items() if callable(item)]
        return [*self.ours.parts, *own, *(entry.name for entry in self.configurables())]

    def bindings_to_suggest(self) -> list[str]:
        entries = (entry for entry in self.configurables() if entry.module != "gin")
        return [f"{e.name}.{key}" for e in entries for key in registry.parameters_of(e)]

    def _may_be_bound(self, entry: Configurable) -> bool:
        """Leaves one of our parts to Gin only if there is a user's code that might call it."""
        if registry.is_users(entry):
            return True
        is_hidden = entry.name in self.ours.parts and not self.users_modules
        return entry.wrapped.__module__ in self.ours.open_modules and not is_hidden

    def _imported(self, selector: str) -> Callable[..., Any] | None:
        qualifier, _, short_name = selector.rpartition(".")
        for module in self._modules:
            is_meant = not qualifier or f".{_name_of(module)}".endswith(f".{qualifier}")
            if is_meant and callable(getattr(module, short_name, None)):
                return getattr(module, short_name)
        return None


def _name_of(module: ModuleType) -> str:
    """Returns a module's name, also in a worker, which imports the main script under another."""
    return module.__name__.replace("__mp_main__", "__main__")
