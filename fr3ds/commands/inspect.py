"""`fr3ds inspect`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from fr3ds.dataset.info import Feature
from fr3ds.dataset.schema import described_features, robot_of, schema_of, stored_schema
from fr3ds.errors import UsageError
from fr3ds.hub.fetch import open_dataset
from fr3ds.schema.evidence import Described
from fr3ds.schema.groups import Group, Kind, Limb, Mode, Role, Rotation, Schema, Timing
from fr3ds.schema.stated import groups_as_toml, load_stated_groups
from fr3ds.wording import count

RIG_HEADER = "# What the columns mean. Correct what is wrong, delete the rest, and pass this file as --rig.\n"


@dataclass(frozen=True)
class InspectedGroup:
    """A `Group`, with its columns' names."""

    feature: str
    name: str
    kind: Kind
    role: Role
    columns: list[int]
    names: list[str] | None
    unit: str | None
    angular_unit: str | None
    mode: Mode
    frame: str | None
    rotation: Rotation | None
    limb: Limb | None
    follower: dict[str, Any] | None  # its feature and columns


@dataclass(frozen=True)
class Inspection:
    source: str
    robot: str | None
    origin: str  # of the schema: stored or guessed
    streams: list[Any]  # of a raw log; a dataset has none
    groups: list[InspectedGroup]
    timing: dict[str, Timing]
    rig: Path | None  # the file that was written
    notes: list[str] = field(default_factory=list)  # on what the guess could not use


def inspect(source: str | Path, *, rig: str | Path | None = None, write_rig: str | Path | None = None) -> Inspection:
    """What each column of a dataset, in a folder or on the Hub, is taken to mean.

    The `[[groups]]` of a `rig` file override the schema. `write_rig` saves the groups as a new rig file.
    """
    target = None if write_rig is None else Path(write_rig).expanduser()
    if target and (target.exists() or target.is_symlink()):
        raise UsageError(f"{target} exists. Give --write-rig a new name.")
    stated = () if rig is None else load_stated_groups(rig)
    dataset = open_dataset(source, video=False)
    schema, features = schema_of(dataset, stated), described_features(dataset)
    if target:
        _write_rig(target, schema, features)
    origin = "stored" if stored_schema(dataset) else "guessed"
    groups = [inspected_group(group, features[group.feature]) for group in schema.groups]
    grouped = (dataset.info.features[key] for key in dict.fromkeys(group.feature for group in groups))
    notes = [_ignored_names(feature) for feature in grouped if feature.listed_names and not feature.names]
    return Inspection(dataset.name, robot_of(dataset), origin, [], groups, dict(schema.timing), target, notes)


def _ignored_names(feature: Feature) -> str:
    return (
        f"The names of {feature.key} were ignored: meta/info.json has {count(len(feature.listed_names or ()), 'name')} "
        f"for {count(feature.shape[0], 'column')}. Give each column one name there, or state its groups with --rig."
    )


def inspected_group(group: Group, feature: Described) -> InspectedGroup:
    names, follower = feature.column_names, group.follower
    fields: dict[str, Any] = msgspec.structs.asdict(group) | {
        "columns": list(group.columns),
        "names": [names[column] for column in group.columns] if names else None,
        "follower": {"feature": follower.feature, "columns": list(follower.columns)} if follower else None,
    }
    return InspectedGroup(**fields)


def _write_rig(path: Path, schema: Schema, features: dict[str, Described]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(f"{RIG_HEADER}\n{groups_as_toml(schema, features)}")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Give --write-rig another place.") from error
