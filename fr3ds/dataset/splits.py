"""info.json's `splits`: which episodes are for training, and which are held out."""

import re
import sys
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

TRAIN = "train"
_RANGE = re.compile(r"\s*(?:(\d{0,18})\s*:\s*(\d{0,18})|(\d{1,18}))\s*")


class Splits:
    """Each split's episodes, as sorted ranges that do not touch."""

    def __init__(self, stated: Any = None, episodes: int = sys.maxsize) -> None:
        """`stated` is info.json's entry. Its ends may be stale, and are cut at `episodes`."""
        self._ranges: dict[str, list[range]] = {}
        for name, value in stated.items() if isinstance(stated, dict) else ():
            for span in sorted(_parse(value), key=lambda span: span.start):
                self.add(name, range(span.start, min(span.stop, episodes)))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._ranges)

    def add(self, name: str, episodes: range) -> None:
        """These episodes start no earlier than any that the split has."""
        if not episodes:
            return
        spans = self._ranges.setdefault(name, [])
        if spans and episodes.start <= spans[-1].stop:
            spans[-1] = range(spans[-1].start, max(spans[-1].stop, episodes.stop))
        else:
            spans.append(episodes)

    def of(self, episode: int) -> tuple[str, ...]:
        return tuple(
            name
            for name, spans in self._ranges.items()
            if episode in spans[bisect_right(spans, episode, key=lambda span: span.start) - 1]
        )

    def as_info(self) -> dict[str, str]:
        return {name: ",".join(f"{s.start}:{s.stop}" for s in spans) for name, spans in self._ranges.items()}


def _parse(value: Any) -> Iterable[range]:
    """Ranges such as 0:5 joined by commas, or a list of ranges and episode numbers."""
    for part in value if isinstance(value, list) else str(value).split(","):
        if match := _RANGE.fullmatch(str(part)):
            start, stop, single = match.groups()
            yield range(int(single), int(single) + 1) if single else range(int(start or 0), int(stop or sys.maxsize))
