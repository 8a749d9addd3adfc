"""What meta/fr3ds.json records of each episode, and the digests by which episodes are told apart."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fr3ds.arrays import Array

FIRST_OPENING_S = 0.25
Origin = dict[str, Any]  # an entry of `episodes` in meta/fr3ds.json


def fingerprint(columns: Mapping[str, Array], keys: Iterable[str]) -> str:
    """Of the numbers in these columns. Stored datasets and runs hold these, so the recipe never changes."""
    digest = hashlib.sha256()
    for key in sorted(keys):
        if columns[key].dtype != object:
            digest.update(np.ascontiguousarray(columns[key]).data)
    return digest.hexdigest()[:32]


def recording_fingerprints(samples: Mapping[str, Array]) -> Origin:
    """Of streams as (N, 1 + C) seconds and values: of the whole `recording`, and of `openings` that double in length.

    A log that is still being written has the first of the openings that it will have when it is complete.
    """
    start = max(rows[0, 0] for rows in samples.values())
    end = min(rows[-2, 0] for rows in samples.values())  # the last row may be cut short
    openings, seconds = [], FIRST_OPENING_S
    while start + seconds <= end:
        opening = {name: rows[: np.searchsorted(rows[:, 0], start + seconds)] for name, rows in samples.items()}
        openings.append(fingerprint(opening, opening)[:8])
        seconds *= 2
    return {"recording": fingerprint(samples, samples), "openings": "".join(openings)}


def piece_fingerprint(whole: str, number: int, pieces: int) -> str:
    return hashlib.sha256(f"{whole} {number}/{pieces}".encode()).hexdigest()[:32]


def declared_origins(declaration: Mapping[str, Any], lengths: Sequence[int]) -> list[Origin]:
    """A record for each episode of these lengths. It is empty for one that another tool has added."""
    records: list[Origin] = declaration.get("episodes", [])
    if len(records) <= len(lengths):
        placed = [r if r.get("frames", frames) == frames else {} for r, frames in zip(records, lengths, strict=False)]
        return placed + [{} for _ in lengths[len(records) :]]
    remaining = iter(records)  # episodes were removed, so only their lengths tell which are left
    return [next((record for record in remaining if record.get("frames") == frames), {}) for frames in lengths]
