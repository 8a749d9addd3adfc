"""Guess a dataset's schema. No other code reads meaning into a name or a position."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from fr3ds.schema import unnamed
from fr3ds.schema.columns import Part, find_torques, read_columns
from fr3ds.schema.evidence import Described, Sample
from fr3ds.schema.features import role_of, timing_of
from fr3ds.schema.grouping import groups_of, with_unique_names
from fr3ds.schema.groups import DEG_OR_NORMALISED, Group, Kind, Mode, Role, Schema, units_differ
from fr3ds.schema.modality import segments_of
from fr3ds.schema.override import override
from fr3ds.schema.partners import find_partners
from fr3ds.schema.stated import StatedGroup

__all__ = ["Described", "Sample", "guess_schema"]

MAX_COLUMNS = 512  # a wider feature is an embedding or a tactile array, and is one unknown group


def guess_schema(
    features: Mapping[str, Described],
    robot: str | None,
    modality: Mapping[str, Any] | None = None,
    sample: Sample | None = None,
    stated: Sequence[StatedGroup] = (),
) -> Schema:
    """Cut every state, action and command feature into groups, and say how each feature behaves in time.

    Each column of such a feature is in exactly one group. A feature of more than one dimension, and `source_action`,
    have none. Without a `sample`, only names, `modality` (meta/modality.json) and stated units count.
    `stated` overrides the guess; one that names a feature or column which is not in `features` is a UsageError.
    """
    segments = segments_of(modality, features)
    roles = {key: segments[key][0].role if key in segments else role_of(key, f) for key, f in features.items()}
    columns = {
        key: read_columns(key, features[key], role, segments.get(key, ()))
        for key, role in roles.items()
        if role and features[key].shape[0] <= MAX_COLUMNS
    }
    find_torques(columns)
    unnamed.find_numbered_grippers([column for feature in columns.values() for column in feature], robot)
    states = [columns[key] for key in columns if roles[key] is Role.STATE]
    targets = [columns[key] for key in columns if roles[key] is not Role.STATE]
    if sample:
        for feature in columns.values():
            unnamed.read_numbers(feature, sample)
    for feature in targets:
        find_partners(feature, states, sample)
    if sample:
        for feature in states:
            unnamed.split_arms(feature, robot)
        positions = [column for state in states for column in state if column.mode is Mode.ABSOLUTE]
        for feature in targets:
            unnamed.follow_partners(feature)
            if not any(column.partner for column in feature if column.part is Part.ARM):
                unnamed.split_arms(feature, robot)
            unnamed.explain_unfollowed(feature, positions, robot, sample)

    found: dict[str, list[Group]] = {}
    for key, role in roles.items():
        if key in columns:
            found[key] = with_unique_names(groups_of(columns[key], features[key], robot, sample))
        elif role:
            found[key] = [Group(key, "other", Kind.OTHER, role, tuple(range(features[key].shape[0])))]
    found = {key: [_in_unit_of_target(group, found) for group in own] for key, own in found.items()}
    groups = [group for own in found.values() for group in with_unique_names([_as_followed(g, found) for g in own])]
    timing = {key: timing_of(key, feature, roles[key], sample) for key, feature in features.items()}
    names = {key: features[key].column_names or () for key in found}
    return override(Schema(tuple(groups), {key: t for key, t in timing.items() if t}, names), features, stated)


def _in_unit_of_target(state: Group, found: Mapping[str, list[Group]]) -> Group:
    """A follower stops just short of the end of the range, at which its target shows the unit."""
    if state.unit != DEG_OR_NORMALISED:
        return state
    units = {
        target.unit
        for own in found.values()
        for target in own
        if (follower := target.follower) and follower.feature == state.feature and follower.columns[0] in state.columns
    } & {"deg", "normalised"}
    return replace(state, unit=units.pop()) if len(units) == 1 else state


def _as_followed(group: Group, found: Mapping[str, list[Group]]) -> Group:
    """A target takes the name of the measured group that follows it, unless that is coded another way."""
    follower = group.follower
    if follower is None:
        return group
    state = next((state for state in found[follower.feature] if set(follower.columns) <= set(state.columns)), None)
    if state is None:
        return group
    turns_otherwise = group.rotation and state.rotation and group.rotation.width != state.rotation.width
    if turns_otherwise or (group.kind is Kind.GRIPPER and units_differ(group.unit, state.unit)):
        return replace(group, name=state.name, follower=None)
    # Only one of the two may have reached the end of the range that tells the unit.
    return replace(
        group, name=state.name, unit=state.unit or group.unit if group.unit == DEG_OR_NORMALISED else group.unit
    )
