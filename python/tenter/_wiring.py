"""Wiring a graph, and running it."""

from __future__ import annotations

import enum
import functools
import threading
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Generic, ParamSpec, TypeVar

from tenter import _frames, _native, _times
from tenter._store import FabricConfig, KafkaSettings, log
from tenter._values import present
from tenter.errors import InvalidArgument, ServiceUnconfigured, WiringInvalid

T = TypeVar("T", covariant=True)
R = TypeVar("R")
P = ParamSpec("P")


class Frame(Generic[T]):
    """In annotations, a table. `Frame[Price]` is one whose rows have the fields of `Price`."""


class TS(Generic[T]):
    """A time series. Graphs are wired with these; a `compute_node` gets them with values."""

    __slots__ = ("_holds_frames", "_port", "modified", "valid", "value")

    value: Any
    valid: bool
    modified: bool

    def __init__(self, port: _native.Port, *, holds_frames: bool = False) -> None:
        self._port = port
        self._holds_frames = holds_frames

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"a time series has no {name!r} while it is being wired; use its value inside a node"
        )

    def __bool__(self) -> bool:
        raise WiringInvalid(
            "a time series has no truth value", "decide inside a node, or use switch"
        )


class EvaluationMode(str, enum.Enum):
    SIMULATION = "simulation"
    REAL_TIME = "real_time"


class Wiring:
    """The graph that `run_graph` is building."""

    def __init__(self) -> None:
        self.native = _native.Graph()
        self.scopes: list[str] = []
        self.used_paths: set[str] = set()
        self.configs: dict[str, FabricConfig] = {}
        self.transports: dict[str, tuple[str, str, KafkaSettings]] = {}
        self.memory_services: dict[tuple[str, str], FabricConfig] = {}

    def name(self, name: str) -> str:
        return ".".join([*self.scopes, name])

    def frames(self, series: TS[Any], user: str) -> _native.Port:
        """The same series, with each value taken in as a native Frame."""
        if port_of(series, user) and series._holds_frames:
            return series._port
        return self.native.frame_node(
            user, [series._port], lambda _, __, news: _frames.checked(news[0], user)
        )


_wiring: ContextVar[Wiring | None] = ContextVar("tenter wiring", default=None)

default_configs: dict[str, FabricConfig] = {}


def wiring_or_none() -> Wiring | None:
    return _wiring.get()


def wiring() -> Wiring:
    current = _wiring.get()
    if current is None:
        raise WiringInvalid(
            "no graph is being wired", "call this inside a graph that run_graph runs"
        )
    return current


def port_of(series: object, user: str) -> _native.Port:
    if not isinstance(series, TS):
        raise WiringInvalid(
            f"{user} needs a time series, and was given a {type(series).__name__}",
            "wrap a plain value in const()",
        )
    return series._port


def graph(wire: Callable[P, R]) -> Callable[P, R]:
    """Marks a function that wires nodes. It runs once, before any tick; graphs may call graphs."""

    @functools.wraps(wire)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        scopes = wiring().scopes
        scopes.append(wire.__name__)
        try:
            return wire(*args, **kwargs)
        finally:
            scopes.pop()

    return scoped


def run_graph(
    graph: Callable[..., object],
    *args: object,
    run_mode: EvaluationMode | str = EvaluationMode.SIMULATION,
    start_time: _times.Time | None = None,
    end_time: _times.Time | None = None,
    align: _times.Span | None = None,
    stop: threading.Event | None = None,
    **kwargs: object,
) -> list[tuple[datetime, Any]] | None:
    """Wires `graph(*args, **kwargs)` and runs it over `[start_time, end_time)`, on this thread.

    It also ends when `stop` is set, or when nothing more can tick. If the graph returns a time
    series, its ticks are returned.
    """
    if run_mode not in list(EvaluationMode):
        raise InvalidArgument(f"{run_mode!r} is not an EvaluationMode")
    current = Wiring()
    token = _wiring.set(current)
    try:
        output = graph(*args, **kwargs)
    finally:
        _wiring.reset(token)
    for path in current.used_paths & default_configs.keys() - current.configs.keys():
        current.native.register(path, default_configs[path]._native)
    for path, transport in current.transports.items():
        config = current.configs.get(path) or default_configs.get(path)
        if config is None:
            raise ServiceUnconfigured(f"the path {path!r} has a transport, and no store")
        current.native.register(path, config._with_kafka(*transport)._native)

    ticks: list[tuple[datetime, Any]] = []

    def record(_: bool, micros: int, news: tuple[Any, ...]) -> None:
        ticks.append((_times.from_micros(micros), present(news[0])))

    if isinstance(output, TS):
        current.native.object_node("output", [output._port], record)
    start, end = _times.optional_micros(start_time), _times.optional_micros(end_time)
    current.native.run(
        run_mode == EvaluationMode.REAL_TIME,
        (start, end, _times.optional_span_micros(align)),
        stop.is_set if stop else None,
        lambda is_warning, line: (log.warning if is_warning else log.info)("%s", line),
    )
    return ticks if isinstance(output, TS) else None
