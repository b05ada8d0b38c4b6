"""What a node is given for each value on an edge."""

import json
from dataclasses import dataclass
from typing import Any

from tenter import _frames, _native


@dataclass(frozen=True)
class Event:
    """Something that happened once or more."""

    component: str
    category: str
    message: str
    retriable: bool
    fatal: bool
    occurrences: int


@dataclass(frozen=True)
class Diagnostics:
    """What a service has done so far. Events are under `<component>.<category>`."""

    metrics: dict[str, str]
    events: dict[str, Event]


def present(value: Any) -> Any:
    if type(value) is _native.Frame:
        return _frames.give(value)
    if type(value) is _native.Diagnostics:
        metrics, events = json.loads(value.json)
        return Diagnostics(metrics, {key: Event(**event) for key, event in events.items()})
    return value
