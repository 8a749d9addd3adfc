"""One source episode, converted and waiting on disk for assembly. Its record file marks it as finished."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds.dataset.video_join import Clip
from fr3ds.episode import Array, LeftOut


@dataclass(frozen=True)
class Piece:
    """One episode of the dataset. A source episode gives several when it is split."""

    tasks: list[tuple[str, int]]  # runs of text and frames
    features: dict[str, dict[str, Any]]  # dtype, shape, names, units, frame
    clips: dict[str, Clip]  # a relative path lies in the part's folder
    robot: str | None
    declared: Mapping[str, Any]
    provenance: Mapping[str, Any]
    notes: list[str]
    left_out: list[LeftOut]
    completes: int | None = None  # the episode of the dataset that is its start, and that it replaces

    @property
    def frames(self) -> int:
        return sum(frames for _, frames in self.tasks)


@dataclass(frozen=True, slots=True)
class Part:
    folder: Path
    key: str

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.key}.{suffix}"

    def finished(self) -> bool:
        try:
            sizes = json.loads(self.file("json").read_bytes())["sizes"]
            return all((self.folder / name).stat().st_size == size for name, size in sizes.items())
        except (OSError, ValueError):
            return False

    def save(self, pieces: list[Piece], arrays: list[dict[str, Array]]) -> None:
        """`arrays` has each piece's columns, in the order of its features, and then its histograms."""
        with self.file("npy").open("wb") as file:
            for values in (values for piece in arrays for values in piece.values()):
                # Through `write`, a full disk raises an error that says so.
                np.save(_Stream(file), values.astype(str) if values.dtype == object else values, allow_pickle=False)
        clips = [clip.path for piece in pieces for clip in piece.clips.values() if not Path(clip.path).is_absolute()]
        sizes = {name: (self.folder / name).stat().st_size for name in (self.file("npy").name, *clips)}
        record = {"sizes": sizes, "pieces": pieces}
        self.file("tmp").write_text(json.dumps(record, default=vars))
        self.file("tmp").replace(self.file("json"))

    def pieces(self) -> list[Piece]:
        return [
            Piece(
                **fields
                | {"clips": {key: Clip(**clip) for key, clip in fields["clips"].items()}}
                | {"left_out": [LeftOut(**item) for item in fields["left_out"]]}
            )
            for fields in json.loads(self.file("json").read_bytes())["pieces"]
        ]

    def contents(self) -> Iterator[tuple[Piece, dict[str, Array]]]:
        with self.file("npy").open("rb") as file:
            for piece in self.pieces():
                yield piece, {key: np.load(file) for key in (*piece.features, *piece.clips)}


class _Stream:
    def __init__(self, file: Any) -> None:
        self.write = file.write
