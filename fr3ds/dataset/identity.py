"""Tell episodes apart by their numbers, since recorders rename and renumber them."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds.dataset import layout
from fr3ds.dataset.data_file import DataFile
from fr3ds.episode import Array
from fr3ds.names import STATE, WRENCH


def fingerprint(columns: Mapping[str, Array], keys: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for key in sorted(keys):
        if columns[key].dtype != object:
            digest.update(np.ascontiguousarray(columns[key]).data)
    return digest.hexdigest()[:32]


def measured_keys(keys: Sequence[str]) -> list[str]:
    """The columns that identify an episode in any tool's dataset: no relabelling or renumbering changes them."""
    main = [key for key in keys if key in (STATE, "state", WRENCH)]
    return main or [key for key in keys if key not in layout.INDEX_COLUMNS and "image" not in key]


def stored_fingerprints(path: Path) -> dict[int, str]:
    """By episode number, for the episodes in one data file."""
    file = DataFile(path)
    keys = measured_keys(file.keys)
    return {number: fingerprint(file.arrays(runs[0], keys), keys) for number, runs in file.runs.items()}


def declared_origins(declaration: Mapping[str, Any], episodes: object) -> list[dict[str, Any]] | None:
    """What meta/fr3ds.json says of each episode, unless another tool has edited the dataset since."""
    origins = declaration.get("episodes", [])
    return origins if len(origins) == episodes and all("fingerprint" in origin for origin in origins) else None
