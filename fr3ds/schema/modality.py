"""meta/modality.json: GR00T's statement of which columns belong together."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fr3ds.schema.evidence import Described
from fr3ds.schema.groups import Role

_DEFAULT_KEYS = {Role.STATE: "observation.state", Role.ACTION: "action"}


class Segment(NamedTuple):
    label: str
    role: Role
    columns: range
    remarks: str  # its rotation type, and "delta" if it is not absolute


def segments_of(modality: Mapping[str, Any] | None, features: Mapping[str, Described]) -> dict[str, list[Segment]]:
    """By feature. An entry that does not fit its feature, or overlaps a narrower one, is passed over."""
    found: dict[str, list[Segment]] = {}
    for role, default_key in _DEFAULT_KEYS.items():
        entries = (modality or {}).get(role)
        if not isinstance(entries, Mapping):
            continue
        for label, entry in entries.items():
            if not isinstance(entry, Mapping):
                continue
            key, start, end = str(entry.get("original_key") or default_key), entry.get("start"), entry.get("end")
            if key not in features or not features[key].is_row or type(start) is not int or type(end) is not int:
                continue
            if 0 <= start < end <= features[key].shape[0]:
                remarks = f"{entry.get('rotation_type') or ''} {'delta' if entry.get('absolute') is False else ''}"
                found.setdefault(key, []).append(Segment(str(label), role, range(start, end), remarks))
    return {key: _without_overlaps(segments) for key, segments in found.items()}


def _without_overlaps(segments: list[Segment]) -> list[Segment]:
    kept: list[Segment] = []
    for segment in sorted(segments, key=lambda segment: len(segment.columns)):
        if not any(set(segment.columns) & set(other.columns) for other in kept):
            kept.append(segment)
    return kept
