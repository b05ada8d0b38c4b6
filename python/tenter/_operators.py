"""The operators that need no store."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from tenter._frames import snapshot
from tenter._nodes import failure_of
from tenter._times import Span, span_micros
from tenter._wiring import TS, Frame, port_of, wiring
from tenter.errors import NodeFailed, WiringInvalid


def const(value: object, tp: object = None, *, delay: Span = timedelta(0)) -> TS[Any]:
    """Ticks `value` once, `delay` after the start. `tp` is hgraph's type hint, and is ignored."""
    if value is None:
        raise WiringInvalid("a constant cannot be None, which means no tick")
    return TS(wiring().native.constant(snapshot(value), span_micros(delay)))


def schedule(delay: Span, *, initial_delay: bool = True, max_ticks: int | None = None) -> TS[bool]:
    """Ticks `True` every `delay`. Without `initial_delay`, the first tick is at the start."""
    interval = span_micros(delay)
    return TS(wiring().native.schedule(interval if initial_delay else 0, interval, max_ticks))


def push_source(produce: Callable[..., object]) -> Callable[..., TS[Any]]:
    """Makes `produce(push, …)` a source. It runs on a thread of its own, in real time only.

    Each `push(value)` ticks in a cycle of its own. It gives `False` once the run has ended.
    """

    @functools.wraps(produce)
    def wire(*args: object, **kwargs: object) -> TS[Any]:
        native, name = wiring().native, wiring().name(produce.__name__)
        pushed, pusher = native.push_source(name)
        failures, alarm = native.push_source(name)

        def push(value: object) -> bool:
            if value is None:
                raise ValueError("None cannot be pushed, since it means no tick")
            return pusher.push(snapshot(value))

        def work() -> None:
            try:
                produce(push, *args, **kwargs)
            except Exception as cause:
                alarm.push(cause)

        thread = threading.Thread(target=work, name=f"tenter {name}", daemon=True)

        def start(*_: object) -> None:
            if thread.ident is None:
                thread.start()

        def fail(_: bool, __: int, news: tuple[Any, ...]) -> None:
            raise failure_of(name, news[0])

        native.object_node(name, [], start)
        native.object_node(name, [failures], fail)
        return TS(pushed)

    return wire


def switch(
    key: TS[Any], cases: Mapping[Any, Callable[..., Any]], *args: object, **kwargs: object
) -> Any:
    """Runs only `cases[key](*args, **kwargs)`, and gives its output if the cases have one.

    A branch that is taken starts afresh, from the current values of its inputs. Every branch is
    wired, so a publisher below a switch records the subscriptions of all of them.
    """
    native, name = wiring().native, wiring().name("switch")
    branches = {case: place for place, case in enumerate(cases)}
    taken: list[int | None] = [None]

    def select(is_fresh: bool, _: int, news: tuple[Any, ...]) -> int | None:
        if news[0] not in branches:
            raise NodeFailed(f"node {name} has no branch for {news[0]!r}")
        previous, taken[0] = None if is_fresh else taken[0], branches[news[0]]
        return None if previous == taken[0] else taken[0]

    selector = native.selector_node(name, [port_of(key, "switch")], select)
    outputs = []
    for place, wire in enumerate(cases.values()):
        native.enter_branch(selector, place)
        try:
            outputs.append(wire(*args, **kwargs))
        finally:
            native.leave_branch()
    if all(output is None for output in outputs):
        return None
    merged = native.merge_branches(selector, [port_of(o, "each case of switch") for o in outputs])
    return TS(merged, holds_frames=all(output._holds_frames for output in outputs))


def join(
    left: TS[Any],
    right: TS[Any],
    on: str | Sequence[str],
    how: str = "inner",
    suffix: str = "_right",
) -> TS[Frame[Any]]:
    """Joins two Frames whenever either ticks: inner, left, right, full, semi or anti.

    Rows keep the left's order, and then the right's.
    """
    current, keys = wiring(), [on] if isinstance(on, str) else list(on)
    sides = current.frames(left, "join"), current.frames(right, "join")
    return TS(current.native.join(*sides, keys, how, suffix), holds_frames=True)


def sql(
    statement: str, tables: Mapping[str, TS[Any]] | None = None, /, **named: TS[Any]
) -> TS[Frame[Any]]:
    """Runs `statement` over the named Frames whenever one ticks. `now()` is the cycle's time."""
    current = wiring()
    ports = [(name, current.frames(s, "sql")) for name, s in {**(tables or {}), **named}.items()]
    return TS(current.native.sql(statement, ports), holds_frames=True)


def stop_engine(trigger: TS[Any]) -> None:
    """Ends the run after the cycle in which `trigger` ticks."""
    wiring().native.stopping_node("stop_engine", [port_of(trigger, "stop_engine")], lambda *_: True)
