"""What a whole feature is, by its key and type: its role, and how it behaves in time."""

from fr3ds.schema import vocabulary as v
from fr3ds.schema.evidence import Described, Sample
from fr3ds.schema.groups import Role, Timing

INDEX_KEYS = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_QUANTITIES = v.TOOL | v.WRENCH | {"joint", "joints", "qpos", "qvel", "effort", "gripper"}
_NOT_MOTION = {"next", "annotation", "source", "language", "is"}  # first words


def role_of(key: str, feature: Described) -> Role | None:
    """None for what is neither state, action nor command. `source_action` is only a record, and has no role."""
    said = v.words(key)
    if not feature.is_row or not said or said[0] in _NOT_MOTION or key in INDEX_KEYS or _is_event(said):
        return None
    if said[0] in v.ACTION:
        return Role.ACTION
    if v.has(said, v.COMMAND):
        return Role.COMMAND
    if v.has(said, v.ACTION):
        return None
    return Role.STATE if said[0] in v.STATE or v.has(said, _QUANTITIES) else None


def timing_of(key: str, feature: Described, role: Role | None, sample: Sample | None) -> Timing | None:
    """None for a camera or an index."""
    if feature.dtype in ("video", "image") or key in INDEX_KEYS:
        return None
    said = v.words(key)
    if may_be_reference(key, feature):
        return Timing.REFERENCE if _indexes_tasks(key, sample) else Timing.HELD
    if feature.is_numeric and _is_event(said):
        return Timing.EVENT
    if role is Role.STATE:
        return Timing.SMOOTH if feature.is_float else Timing.HELD
    is_decided = role is not None or v.has(said, v.ACTION | v.COMMAND | {"annotation", "discount"})
    return Timing.SMOOTH if feature.is_float and not is_decided else Timing.HELD


def may_be_reference(key: str, feature: Described) -> bool:
    return key.startswith("annotation.") and feature.is_integer and feature.shape == (1,)


def _is_event(said: v.Words) -> bool:
    return v.has(said, v.EVENT) or said[-2:] in (("is", "first"), ("is", "last"))


def _indexes_tasks(key: str, sample: Sample | None) -> bool:
    if sample is None or sample.tasks is None or key not in sample.values:
        return True
    return set(sample.values[key].ravel().tolist()) <= set(sample.tasks)
