from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from tenter import _frames, _native, _revisions, _times


@dataclass(frozen=True)
class CutEntry:
    """The revision chosen for one dataset, and how many newer ones were passed over."""

    data_id: str
    revision: int
    version: int
    as_of: datetime
    behind: int


def entries_of(documents: list[dict[str, Any]]) -> tuple[CutEntry, ...]:
    return tuple(
        CutEntry(
            d["data_id"], d["revision"], d["version"], _times.from_text(d["as_of"]), d["behind"]
        )
        for d in documents
    )


@dataclass(frozen=True)
class Forest:
    """Roots whose ancestries touch. `cut` has them and their ancestry, or `reason` says why not."""

    roots: tuple[str, ...]
    status: str
    cut: tuple[CutEntry, ...]
    reason: str | None


class Cut:
    """The newest versions of some roots whose lineage matches.

    `cut[id]` loads a root's Frame. If its forest has no cut, that raises `CutPending`,
    `CutAmbiguous`, `CutCyclic` or `StoreCorrupt`. Pass a cut as `inputs=` to record it as lineage.
    """

    def __init__(self, native: _native.Cut) -> None:
        self._native = native

    def __getitem__(self, data_id: str) -> Any:
        frame = self._native.load(data_id)
        if frame is None:
            raise KeyError(f"{data_id} is not a root of this cut")
        return _frames.give(frame)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(root for forest in self.forests for root in forest.roots))

    @property
    def time(self) -> datetime:
        """The time that it is as of. In a replay, that is when it became complete."""
        return _times.from_micros(self._native.time)

    @property
    def changed(self) -> tuple[str, ...]:
        """The roots whose version is new to the reader."""
        return tuple(self._native.changed())

    @property
    def versions(self) -> dict[str, int]:
        """Each root's version. Raises if any forest has no cut."""
        return dict(self._native.versions())

    def revision(self, data_id: str) -> _revisions.DataRevision:
        """The chosen revision of a root, or of one of its ancestors."""
        document = self._native.revision(data_id)
        if document is None:
            raise KeyError(f"{data_id} is not in this cut")
        return _revisions.from_json(document)

    @cached_property
    def _document(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self._native.json())
        return document

    @cached_property
    def forests(self) -> tuple[Forest, ...]:
        return tuple(
            Forest(
                tuple(forest["roots"]),
                forest["status"],
                entries_of(forest["cut"]),
                forest.get("error", {}).get("message"),
            )
            for forest in self._document["forests"]
        )

    @property
    def status(self) -> str:
        """`ready` if every forest has a cut, or else the status of the first with none."""
        return next((forest.status for forest in self.forests if forest.reason), "ready")

    @property
    def receipt(self) -> str | None:
        """Reads the same data again, as `store.sql(…, at=receipt)`. `None` unless it is ready."""
        receipt: str | None = self._document["receipt"]
        return receipt

    def __repr__(self) -> str:
        return f"Cut({self.versions})" if self.receipt else f"Cut({list(self)}, {self.status})"
