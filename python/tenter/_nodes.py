"""Python functions as nodes."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Collection
from datetime import datetime
from types import SimpleNamespace, UnionType
from typing import Any, Generic, TypeVar, overload

from tenter import _times
from tenter._frames import settled
from tenter._values import present
from tenter._wiring import TS, wiring
from tenter.errors import NodeFailed, WiringInvalid

R = TypeVar("R")
S = TypeVar("S")

Function = Callable[..., object]
Names = Collection[str] | None


class STATE(SimpleNamespace, Generic[S]):
    """Annotate a node's parameter with this to be given an object that lasts between ticks.

    `STATE[Totals]` gives a `Totals()`. It starts afresh whenever the node's branch is taken.
    """


class CLOCK:
    """Annotate a node's parameter with this to be given the time of the cycle."""

    _micros = 0

    @property
    def evaluation_time(self) -> datetime:
        return _times.from_micros(self._micros)


def failure_of(node: str, cause: Exception) -> BaseException:
    failure = NodeFailed(f"node {node} raised {type(cause).__name__}: {cause}")
    failure.__cause__ = cause
    return failure.with_traceback(cause.__traceback__)


def without_none(hint: Any) -> Any:
    is_union = typing.get_origin(hint) in (typing.Union, UnionType)
    rest = [option for option in typing.get_args(hint) if option is not type(None)]
    return rest[0] if is_union and len(rest) == 1 else hint


def _annotation(function: Function, parameter: inspect.Parameter) -> Any:
    """Each is resolved by itself, so that one name which is out of scope does not hide the rest."""
    alone = SimpleNamespace(__annotations__={"it": parameter.annotation})
    scope = {"STATE": STATE, "CLOCK": CLOCK, **getattr(inspect.unwrap(function), "__globals__", {})}
    try:
        hint = typing.get_type_hints(alone, scope)["it"]
    except (NameError, TypeError, AttributeError, SyntaxError) as cause:
        if "STATE" in str(parameter.annotation):
            raise WiringInvalid(
                f"the type of {parameter.name} cannot be found: {cause}",
                "define it at the top of its module",
            ) from cause
        return None
    return without_none(hint)


class _Instance:
    """One use of a function in a graph. The runtime calls it with the inputs that ticked."""

    def __init__(
        self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], as_views: bool
    ) -> None:
        self.function, self.as_views = function, as_views
        self.name = wiring().name(getattr(function, "__name__", "node"))
        self.clock = CLOCK()
        self.states: list[tuple[int, Callable[[], object]]] = []
        self.inputs: list[tuple[int, str, TS[Any]]] = []
        self.values: list[Any] = []
        self.keywords: list[str] = []
        self._bind(args, kwargs)
        self.required: list[int] = []
        self.active: list[int] = []
        self.has_value = [False] * len(self.inputs)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if inspect.iscoroutinefunction(self.function):
            raise WiringInvalid(f"node {self.name} is async", "use a plain function")
        signature = inspect.signature(self.function)
        try:
            given = signature.bind_partial(*args, **kwargs).arguments
        except TypeError as cause:
            raise WiringInvalid(f"node {self.name}: {cause}") from None
        for name, parameter in signature.parameters.items():
            hint = _annotation(self.function, parameter)
            kind = typing.get_origin(hint) or hint
            if parameter.kind is parameter.VAR_POSITIONAL:
                for value in given.get(name, ()):
                    self._add(name, value, kind)
            elif parameter.kind is parameter.VAR_KEYWORD:
                for keyword, value in given.get(name, {}).items():
                    self.keywords.append(keyword)
                    self._add(keyword, value, kind)
            else:
                if parameter.kind is parameter.KEYWORD_ONLY:
                    self.keywords.append(name)
                if kind is STATE:
                    self.states.append((len(self.values), next(iter(typing.get_args(hint)), STATE)))
                value = self.clock if kind is CLOCK else given.get(name, parameter.default)
                if value is STATE or value is CLOCK:
                    advice = f"write it as an annotation: {name}: tenter.{value.__name__}"
                    raise WiringInvalid(f"node {self.name}: {name} is a class", advice)
                if value is parameter.empty and kind is not STATE:
                    raise WiringInvalid(f"node {self.name} was given no {name}")
                self._add(name, value, kind)

    def _add(self, name: str, value: Any, kind: object) -> None:
        if kind is TS and value is not None and not isinstance(value, TS):
            value = TS(wiring().native.constant(value, 0))
        if isinstance(value, TS):
            self.inputs.append((len(self.values), name, value))
        elif isinstance(value, list | tuple | dict) and any(
            isinstance(item, TS) for item in (value.values() if isinstance(value, dict) else value)
        ):
            raise WiringInvalid(
                f"node {self.name}: {name} holds time series", "pass each as an argument of its own"
            )
        self.values.append(value)

    def places(self, names: Names) -> list[int]:
        known = [name for _, name, _ in self.inputs]
        parameters = {*known, *inspect.signature(self.function).parameters}
        if unknown := set(names or ()) - parameters:
            raise WiringInvalid(f"node {self.name} has no input named {min(unknown)}")
        return [place for place, name in enumerate(known) if names is None or name in names]

    def _start(self) -> None:
        self.has_value = [False] * len(self.inputs)
        for slot, make in self.states:
            self.values[slot] = make()
        for slot, _, series in self.inputs:
            view: TS[Any] = TS(series._port)
            view.value, view.valid = None, False
            self.values[slot] = view if self.as_views else None

    def __call__(self, is_fresh: bool, micros: int, news: tuple[Any, ...]) -> object:
        values = self.values
        try:
            if is_fresh:
                self._start()
            for place, (slot, _, _) in enumerate(self.inputs):
                value = news[place]
                if self.as_views:
                    values[slot].modified = value is not None
                if value is not None:
                    self.has_value[place] = True
                    if self.as_views:
                        values[slot].value, values[slot].valid = present(value), True
                    else:
                        values[slot] = present(value)
            for place in self.required:
                if not self.has_value[place]:
                    return None
            if len(self.active) < len(news) and all(news[place] is None for place in self.active):
                return None
            self.clock._micros = micros
            if not self.keywords:
                return settled(self.function(*values))
            split = len(values) - len(self.keywords)
            keywords = dict(zip(self.keywords, values[split:], strict=True))
            return settled(self.function(*values[:split], **keywords))
        except Exception as cause:
            raise failure_of(self.name, cause) from cause


class _Decorator(Generic[R]):
    def __init__(self, doc: str, give: Callable[[TS[Any]], R], *, as_views: bool) -> None:
        self.__doc__ = doc
        self._give, self._as_views = give, as_views

    @overload
    def __call__(self, function: Function, /) -> Callable[..., R]: ...
    @overload
    def __call__(
        self, /, *, valid: Names = None, active: Names = None
    ) -> Callable[[Function], Callable[..., R]]: ...
    def __call__(
        self, function: Function | None = None, /, *, valid: Names = None, active: Names = None
    ) -> Callable[..., Any]:
        def decorate(function: Function) -> Callable[..., R]:
            @functools.wraps(function)
            def wire(*args: Any, **kwargs: Any) -> R:
                step = _Instance(function, args, kwargs, self._as_views)
                step.required, step.active = step.places(valid), step.places(active)
                ports = [series._port for _, _, series in step.inputs]
                return self._give(TS(wiring().native.object_node(step.name, ports, step)))

            return wire

        return decorate if function is None else decorate(function)


def _output(series: TS[Any]) -> TS[Any]:
    return series


def _nothing(_: TS[Any]) -> None:
    return None


node = _Decorator(
    """Makes a function a node. It runs when an input ticks, and returning `None` is no tick.

    It is given each time series as its latest value, and any other argument as it was passed. It
    waits for every input, or only those named in `valid`; the others are `None` until they tick.
    Only the inputs named in `active`, if that is given, make it run.
    """,
    _output,
    as_views=False,
)

compute_node = _Decorator(
    """`node`, but each input is an object with `value`, `valid` and `modified`, as in hgraph.""",
    _output,
    as_views=True,
)

sink = _Decorator("`node`, for a function with no output.", _nothing, as_views=False)

sink_node = _Decorator("`compute_node`, for a function with no output.", _nothing, as_views=True)
