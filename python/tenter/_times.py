"""Times come in with or without a zone, and go out as UTC with none, as in hgraph."""

from datetime import date, datetime, timedelta, timezone

from tenter import _native
from tenter.errors import InvalidArgument

Time = datetime | date | str
Span = timedelta | str

_EPOCH = datetime(1970, 1, 1)

MIN_TD = timedelta(microseconds=1)
"""The smallest step of time."""

MIN_ST = _EPOCH + MIN_TD
"""The time at which a simulation starts by default: before any revision."""


def from_micros(micros: int) -> datetime:
    return _EPOCH + timedelta(0, 0, micros)


def from_text(text: str) -> datetime:
    return from_micros(_native.parse_time(text))


def to_micros(time: Time) -> int:
    if isinstance(time, str):
        return _native.parse_time(time)
    if isinstance(time, datetime):
        zone = timezone.utc if time.utcoffset() is not None else None
        return (time - _EPOCH.replace(tzinfo=zone)) // MIN_TD
    if isinstance(time, date):
        return (time - _EPOCH.date()) // MIN_TD
    raise InvalidArgument(
        f"{time!r} is not a time", "pass a datetime, a date, or text such as '2h ago'"
    )


def optional_micros(time: Time | None) -> int | None:
    return None if time is None else to_micros(time)


def span_micros(span: Span) -> int:
    if isinstance(span, str):
        return _native.parse_duration(span)
    if isinstance(span, timedelta) and span >= timedelta(0):
        return span // MIN_TD
    raise InvalidArgument(
        f"{span!r} is not a span of time", "pass a timedelta of zero or more, or text such as '10s'"
    )


def optional_span_micros(span: Span | None) -> int | None:
    return None if span is None else span_micros(span)
