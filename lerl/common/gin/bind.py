"""Gives each binding to a setting of ours, or else to Gin.

    table = GinTable(read_gin(files, bindings))
    with table.in_force():
        schedule = table.fill(Schedule, gin_names(Schedule, "Runner"))
    table.check_all_used()
    values = gin_values(schedule, gin_names(Schedule, "Runner"))
    text = format_gin(values, others=table.other_bindings())

A binding is ours once a setting has taken it. So are the arguments of a part that a setting refers
to. They go into a `functools.partial`, so that the part needs no decorator, and the settings can be
compared and sent to workers. The rest is Gin's, if Gin accepts it, and is otherwise refused.
"""

import collections
import contextlib
import contextvars
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from lerl.common.errors import InputError, suggestion
from lerl.common.gin import registry
from lerl.common.gin.names import Namespace, Vocabulary
from lerl.common.gin.parse import PARSED, Binding, Reference, in_scope, leaves, map_leaves
from lerl.common.gin.read import GinText
from lerl.common.gin.write import Called, gin_lines, is_storable
from lerl.common.settings import SettingError, conform_argument, unbind

T = TypeVar("T")

# The names whose references this thread is resolving, to tell when one leads back to itself.
_resolving = contextvars.ContextVar[tuple[str, ...]]("resolving", default=())


def gin_names(settings: type, selector: str, without: Iterable[str] = ()) -> dict[str, str]:
    """Returns each field's Gin name, `selector.field`."""
    names = (field.name for field in dataclasses.fields(settings))
    return {name: f"{selector}.{name}" for name in names if name not in without}


def gin_values(settings: Any, names: Mapping[str, str]) -> dict[str, Any]:
    """Returns the values of `settings` by their Gin names."""
    return {name: getattr(settings, field) for field, name in names.items()}


class GinTable:
    """Bindings by name. It tracks which of them the settings have taken."""

    def __init__(self, text: GinText, vocabulary: Vocabulary | None = None):
        self._text, self._names = text, Namespace(vocabulary or Vocabulary(), text.modules)
        self.users_modules = self._names.users_modules
        self._bindings: dict[str, Binding] = {}  # In the order in which they were last bound.
        for binding in filter(None, map(self._names.in_one_spelling, text.bindings)):
            self._bindings.pop(binding.name, None)
            self._bindings[binding.name] = binding
        # The configurable of each binding that Gin accepts.
        self._configurables = {
            name: entry
            for name, binding in self._bindings.items()
            if (entry := self._names.configurable(binding.selector))
            and registry.accepts(entry, binding.parameter)
        }
        self._taken: set[str] = set()  # All that the settings asked for, whether bound or not.
        # Of the arguments that parts took, whether `config.gin` has them in the scope they had.
        self._stays_bound: dict[str, bool] = collections.defaultdict(bool)
        self._parameters: set[str] = set()  # Of their parts. A misspelt one is compared with these.

    def __contains__(self, name: str) -> bool:
        return name in self._bindings

    def latest(self, *names: str) -> str:
        """Returns the one bound last of several names for one setting, or else the first."""
        self._taken.update(names)
        return next((name for name in reversed(self._bindings) if name in names), names[0])

    def written(self, name: str, default: Any = None) -> Any:
        """Takes the value bound to `name`, with its references as they were written."""
        self._taken.add(name)
        return self._bindings[name].value if name in self else default

    def take(self, name: str) -> Any:
        """Takes the value bound to `name`. A reference becomes a part with its own arguments."""
        return self._resolve(self.written(name), name)

    def find(self, name: str) -> Callable[..., Any]:
        """Takes the function or class that `name` refers to, without its arguments."""
        return self._find(self.written(name), name)

    def fill(self, settings: type[T], names: Mapping[str, str], **given: Any) -> T:
        """Builds `settings` from the bindings that `names` lists by field, over `given`."""
        self._taken.update(names.values())
        values = given | {field: self.take(name) for field, name in names.items() if name in self}
        for field in dataclasses.fields(settings):  # type: ignore[arg-type]
            has_no_default = field.default is field.default_factory is dataclasses.MISSING
            if has_no_default and field.name not in values:
                raise InputError(f"{names[field.name]} must be given a value.")
        try:
            return settings(**values)
        except SettingError as error:
            if error.field not in names:
                raise
            raise self.error(names[error.field], error.problem) from None

    def configure(self, part: Callable[..., Any], is_stored: bool = True) -> Callable[..., Any]:
        """Gives `part` the arguments that are bound as `<its name>.argument` in its scope.

        A part `is_stored` with those arguments, unless a setting keeps only the result of its call.
        """
        scope, function = registry.unscoped(part)
        try:
            parameters = inspect.signature(function).parameters
        except ValueError:  # A built-in may have none.
            return part
        is_decorated, arguments = registry.is_decorated(function), {}
        for key, bindings in self._arguments_of(function, parameters, scope).items():
            strongest = bindings[-1]
            if is_decorated and _only_gin_can_give(strongest, function):
                continue
            # Those that it hides are Gin's if other code can call the function in their scopes.
            for binding in (b for b in bindings if b.scope == strongest.scope or not is_decorated):
                self._taken.add(binding.name)
                self._stays_bound[binding.name] |= is_stored and binding.scope == scope
            value = self._resolve(strongest.value, strongest.name, scope, is_stored)
            arguments[key] = _frozen(value)
            if key in parameters:
                with self.placing_errors():
                    owner = in_scope(strongest.scope, strongest.owner)
                    arguments[key] = conform_argument(arguments[key], parameters[key], owner)
        return functools.partial(part, **arguments) if arguments else part

    def error(self, name: str, problem: str) -> InputError:
        """Returns an error about `name`, with the place where it was bound."""
        place = f"{self._bindings[name].origin}: " if name in self else ""
        return InputError(f"{place}{name} {problem}")

    @contextlib.contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Gives its place to any error whose message starts with a bound name."""
        try:
            yield
        except InputError as error:
            name, _, problem = str(error).partition(" ")
            if name not in self:
                raise
            raise self.error(name, problem) from None

    def unused(self) -> list[Binding]:
        """Returns the bindings that are neither ours nor Gin's."""
        self._left_to_gin()  # It takes the arguments of the plain functions that those refer to.
        used = self._taken | self._configurables.keys()
        return [binding for name, binding in self._bindings.items() if name not in used]

    def check_all_used(self, harmless: Iterable[str] = ()) -> None:
        """Refuses the first binding that nothing takes, unless it is among `harmless`."""
        unused, harmless = self.unused(), set(harmless)
        known = self._taken | self._parameters | harmless
        for binding in (binding for binding in unused if binding.name not in harmless):
            matches = self._names.configurables(binding.selector)
            if len(matches) > 1:
                choices = " or ".join(entry.selector for entry in matches)
                raise self.error(binding.name, f"may belong to {choices}. Give it in full.")
            unscoped = f"{binding.owner}.{binding.parameter}"
            if binding.scope and unscoped in known:
                problem = f"has no effect: nothing reads it in {binding.scope}/."
                raise self.error(binding.name, problem)
            if not binding.selector.startswith("__main__."):  # Another program's, which is absent.
                names = sorted({*known, *self._names.bindings_to_suggest()})
                hint = suggestion(unscoped, names)
                raise self.error(binding.name, f"is not a known Gin name.{hint}")
        for macro in self._text.idle_macros:
            hint = suggestion(macro.name, sorted(known))
            if hint or not self.users_modules:
                problem = f"{macro.name} is neither a Gin name nor a macro in use.{hint}"
                raise InputError(f"{macro.origin}: {problem}")

    def other_bindings(self) -> tuple[str, ...]:
        """Returns the imports, macros and bindings that are Gin's, as lines of Gin."""
        macros = self._text.macros if self.users_modules else {}
        values = {name: self._to_write(value, name) for name, value in macros.items()}
        return gin_lines(values | self._left_to_gin(), self._names.ours.parts, self.users_modules)

    @contextlib.contextmanager
    def in_force(self, keeps_parsed: bool = False) -> Iterator[None]:
        """Gives Gin these bindings for the block, in place of those that it has or over them.

        Ours are among them, so that a user's code can ask for them with `gin.query_parameter`.
        A reference to an unknown part is left out, and is refused when something takes it.
        """
        with registry.own_state(keeps_parsed):
            for name, value in self._text.macros.items():
                with contextlib.suppress(InputError):
                    registry.bind_macro(name, self._to_bind(value, name))
            for name, binding in self._bindings.items():
                with contextlib.suppress(InputError):
                    value = self._to_bind(binding.value, name)
                    for entry in self._targets_of(binding):
                        registry.bind(binding.scope, entry, binding.parameter, value)
            yield

    def _targets_of(self, binding: Binding) -> list[registry.Configurable]:
        """Returns the configurables to bind. A user's that shares our name gets none of ours."""
        if binding.name in self._configurables and binding.owner not in self._names.ours:
            return [self._configurables[binding.name]]
        selector = binding.selector.rpartition(".")[2]
        registry.register_stand_ins([selector])
        return [entry for entry in registry.registered(selector) if not registry.is_users(entry)]

    def _arguments_of(
        self, function: Any, parameters: Mapping[str, inspect.Parameter], scope: str
    ) -> dict[str, list[Binding]]:
        """Returns the bindings of each argument in `scope`, from the weakest to the strongest."""
        name, entry = getattr(function, "__name__", ""), registry.registration_of(function)
        owners = (name, entry.selector) if entry else (name,)
        named = (p for p in parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
        found: dict[str, list[Binding]] = {parameter.name: [] for parameter in named}
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        for binding in sorted(self._bindings.values(), key=lambda binding: len(binding.scope)):
            applies = binding.owner in owners and registry.applies_in(binding.scope, scope)
            if applies and (takes_any or binding.parameter in found):
                found.setdefault(binding.parameter, []).append(binding)
        self._parameters.update(f"{owner}.{key}" for owner in owners for key in found)
        return {key: bindings for key, bindings in found.items() if bindings}

    def _shared_with_gin(self) -> set[str]:
        """Returns the arguments that a part took, and that one of Gin's references needs too.

        `config.gin` would have them only in the part's scope, or only as the result of its call.
        """
        shared: set[str] = set()
        pending = [name for name in self._configurables if name not in self._taken]
        while pending:
            found = leaves(self._bindings[pending.pop()].value)
            references = (self._names.gins_own(r) for r in found if isinstance(r, Reference))
            selectors = {reference.selector for reference in references if reference}
            for name, entry in self._configurables.items():
                is_lost = not self._stays_bound.get(name, True) and name not in shared
                if is_lost and entry.selector in selectors:
                    shared.add(name)
                    pending.append(name)
        return shared

    def _left_to_gin(self) -> dict[str, Any]:
        """Returns the values that are Gin's, under the names that `config.gin` gives them."""
        values, shared = {}, self._shared_with_gin()
        for name, entry in self._configurables.items():
            if name not in self._taken or name in shared:
                binding = self._bindings[name]
                owner = entry.selector if registry.is_users(entry) else entry.name
                key = in_scope(binding.scope, f"{owner}.{binding.parameter}")
                values[key] = self._to_write(binding.value, name)
        return values

    def _to_write(self, value: Any, name: str) -> Any:
        """Returns a value of Gin's as `gin_lines` takes it. No call is made."""

        def change(reference: Reference) -> Any:
            if own := self._names.gins_own(reference):
                return own
            part = self._resolve(Reference(reference.name), name)
            return Called(part) if reference.called else part

        return _map_references(change, value)

    def _to_bind(self, value: Any, name: str) -> Any:
        """Returns a value as Gin takes it, with references that are evaluated on each use."""

        def change(reference: Reference) -> Any:
            if own := self._names.gins_own(reference):
                return registry.gins_reference(own)
            self._find(reference, name)
            return _Deferred(reference, lambda: self._resolve(reference, name))

        return _map_references(change, value)

    def _resolve(self, value: Any, name: str, outer_scope: str = "", is_stored: bool = True) -> Any:
        """Turns the references in the value of `name` into parts, and calls those that are called.

        As in Gin, a call with no scope of its own is made in that of the part that takes it.
        """
        if not isinstance(value, Reference):
            return _map_references(
                lambda leaf: self._resolve(leaf, name, outer_scope, is_stored), value
            )
        if name in _resolving.get():
            raise self.error(name, f"refers to itself through {value}.")
        scope = value.scope or (outer_scope if value.called else "")
        outer = _resolving.set((*_resolving.get(), name))
        try:
            part = self._find(value, name)
            part = registry.Scoped(scope, part) if scope else part
            part = self.configure(part, is_stored and not value.called)
        finally:
            _resolving.reset(outer)
        if not value.called:
            return part
        try:
            if not registry.is_decorated(registry.unscoped(unbind(part)[0])[1]):
                inspect.signature(part).bind()
        except TypeError as error:
            problem = f"calls {value}, but {error}. To pass the function, leave out the brackets."
            raise self.error(name, problem) from None
        return part()

    def _find(self, reference: Reference, name: str) -> Callable[..., Any]:
        if part := self._names.find(reference.selector):
            return part
        hint = suggestion(reference.selector.rpartition(".")[2], self._names.parts_to_suggest())
        hint = hint or " Is an `import` line missing?"
        raise self.error(name, f"refers to @{reference.selector}, which is not known.{hint}")


@dataclasses.dataclass(frozen=True, repr=False)
class _Deferred:
    """A reference to a part that Gin does not know. Gin evaluates a value by copying it."""

    reference: Reference
    resolve: Callable[[], Any]

    def __deepcopy__(self, memo: Any) -> Any:
        return self.resolve()

    def __repr__(self) -> str:
        return f"<{self.reference!r}>"  # Without the brackets, `gin.config_str` would look it up.


def _map_references(change: Callable[[Reference], Any], value: Any) -> Any:
    return map_leaves(lambda leaf: change(leaf) if isinstance(leaf, Reference) else leaf, value)


def _only_gin_can_give(binding: Binding, function: Any) -> bool:
    """Tells whether a configurable's argument would change if it went into a partial.

    Gin makes a call anew each time. A list that was bound in Gin's own way stays a list, unless it
    is for a Flax network, which JAX must hash.
    """
    value = binding.value
    holds_call = any(isinstance(leaf, Reference) and leaf.called for leaf in leaves(value))
    if holds_call or not is_storable(value):
        return True
    is_gins_own = binding.origin == PARSED or binding.needs_module
    return is_gins_own and not hasattr(function, "apply") and _frozen(value) != value


def _frozen(value: Any) -> Any:
    """Turns lists into tuples, since JAX hashes a network to find its compiled code."""
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
