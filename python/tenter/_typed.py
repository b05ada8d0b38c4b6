"""Frames checked against a dataclass."""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from tenter import _frames
from tenter._nodes import without_none
from tenter._wiring import TS, Frame, wiring
from tenter.errors import SchemaMismatch, WiringInvalid

_is = pa.types
_HOLDS: dict[object, list[Callable[[pa.DataType], bool]]] = {
    bool: [_is.is_boolean],
    int: [_is.is_integer],
    float: [_is.is_floating],
    str: [_is.is_string, _is.is_large_string, _is.is_string_view],
    bytes: [_is.is_binary, _is.is_large_binary, _is.is_binary_view, _is.is_fixed_size_binary],
    Decimal: [_is.is_decimal],
    date: [_is.is_date],
    datetime: [_is.is_timestamp],
    time: [_is.is_time],
    timedelta: [_is.is_duration],
    dict: [_is.is_map, _is.is_struct],
}


class CompoundScalar:
    """hgraph's base for row types. Here any dataclass will do."""


def _fields(row: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(row)
    return {field.name: hints[field.name] for field in dataclasses.fields(row)}


def _fits(hint: Any, kind: pa.DataType) -> bool:
    hint = without_none(hint)
    outer = typing.get_origin(hint) or hint
    if _is.is_dictionary(kind):
        return _fits(hint, kind.value_type)
    if hint is Any or _is.is_null(kind):
        return True
    if outer in (list, tuple):
        item = next(iter(typing.get_args(hint)), Any)
        return hasattr(kind, "value_field") and _fits(item, kind.value_type)
    if dataclasses.is_dataclass(hint):
        members = {field.name: field.type for field in kind} if _is.is_struct(kind) else {}
        return all(n in members and _fits(h, members[n]) for n, h in _fields(hint).items())
    return any(holds(kind) for holds in _HOLDS.get(outer, []))


def _faults(fields: dict[str, Any], table: pa.Table) -> list[str]:
    faults = []
    for name, hint in fields.items():
        wanted = getattr(hint, "__name__", hint) if isinstance(hint, type) else hint
        if name not in table.column_names:
            faults.append(f"column {name!r} is missing")
        elif not _fits(hint, table[name].type):
            faults.append(f"column {name!r} is {table[name].type}, and the field is {wanted}")
    return faults


class _Convert:
    """`convert[TS[Frame[Price]]](frames)` checks each Frame against the dataclass `Price`.

    Each field needs a column of its name and kind. Nulls pass, and the Frame passes on whole.
    """

    def __getitem__(self, target: Any) -> Callable[[TS[Any]], TS[Frame[Any]]]:
        frame = (
            next(iter(typing.get_args(target)), None) if typing.get_origin(target) is TS else None
        )
        row = next(iter(typing.get_args(frame)), None)
        is_typed = typing.get_origin(frame) is Frame and dataclasses.is_dataclass(row)
        if not (is_typed or frame is Frame):
            raise WiringInvalid(
                f"cannot convert to {target}",
                "write convert[TS[Frame[Row]]], where Row is a dataclass",
            )
        fields = _fields(row) if is_typed else {}

        def wire(frames: TS[Any]) -> TS[Frame[Any]]:
            current = wiring()
            name = current.name(f"convert[{getattr(row, '__name__', 'Frame')}]")

            def check(_: bool, __: int, news: tuple[Any, ...]) -> object:
                if faults := _faults(fields, _frames.to_arrow(news[0])):
                    raise SchemaMismatch(
                        f"node {name}: {'; '.join(faults)}", "change the dataclass, or the dataset"
                    )
                return news[0]

            checked = current.native.frame_node(name, [current.frames(frames, "convert")], check)
            return TS(checked, holds_frames=True)

        return wire


convert = _Convert()
