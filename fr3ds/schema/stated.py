"""The `[[groups]]` of a rig file: what the user says that columns mean."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from fr3ds.errors import UsageError
from fr3ds.schema.evidence import Described
from fr3ds.schema.groups import Kind, Limb, Mode, Role, Rotation, Schema

Selection = str | tuple[str | int, ...]  # names, patterns such as "left_*", numbers from 0, or ranges such as "0-6"


class StatedFollower(Struct, frozen=True, forbid_unknown_fields=True):
    feature: str
    columns: Selection


class StatedGroup(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What is left out stays as it was guessed."""

    feature: str
    name: str
    columns: Selection | None = None  # else those of the guessed group of this name, or else the whole feature
    kind: Kind | None = None
    role: Role | None = None
    unit: str | None = None  # "" says that it is unknown
    mode: Mode | None = None
    rotation: Rotation | None = None
    frame: str | None = None
    follower: str | StatedFollower | bool | None = None  # a measured group's name, its columns, or false for none
    angular_unit: str | None = None
    limb: Limb | None = None


_CHOICES: dict[str, type[StrEnum]] = {"kind": Kind, "role": Role, "mode": Mode, "rotation": Rotation, "limb": Limb}


def stated_groups(entries: Sequence[Mapping[str, Any]]) -> tuple[StatedGroup, ...]:
    """Check the entries of `[[groups]]`, or raise a UsageError. `msgspec.to_builtins` gives the entries back."""
    if not isinstance(entries, list | tuple) or not all(isinstance(entry, Mapping) for entry in entries):
        raise UsageError("groups must be a list of tables. Start each group with a line [[groups]].")
    groups: list[StatedGroup] = []
    for number, entry in enumerate(map(_tidied, entries), 1):
        place = f"[[groups]] entry {number}"
        if unknown := sorted(set(entry) - set(StatedGroup.__struct_fields__)):
            raise UsageError(f"{place} has no key {unknown[0]}. Its keys: {', '.join(StatedGroup.__struct_fields__)}.")
        for key, choices in _CHOICES.items():
            if entry.get(key) not in (None, *choices):
                raise UsageError(f"{place}: {key} cannot be {entry[key]!r}. Choose from: {', '.join(choices)}.")
        try:
            group = msgspec.convert(entry, StatedGroup)
        except msgspec.ValidationError as error:
            raise UsageError(f"{place}: {error}. docs/schema.md describes each key.") from None
        if not group.name or any((other.feature, other.name) == (group.feature, group.name) for other in groups):
            raise UsageError(f"{place} needs a name that no other group of {group.feature} has.")
        groups.append(group)
    return tuple(groups)


def _tidied(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Keys and choices in any case, and without stray spaces."""
    tidy = {key.strip().lower(): value.strip() if isinstance(value, str) else value for key, value in entry.items()}
    return tidy | {
        key: tidy[key].lower() for key in (*_CHOICES, "unit", "angular_unit") if _is_word(key, tidy.get(key))
    }


def _is_word(key: str, value: object) -> bool:
    return isinstance(value, str) and (key in _CHOICES or value.lower() in ("rad", "deg", "normalised"))


def load_stated_groups(rig: str | Path) -> tuple[StatedGroup, ...]:
    """The `[[groups]]` of a rig file. The rest of the file is not looked at."""
    try:
        return stated_groups(tomllib.loads(Path(rig).expanduser().read_text("utf-8-sig")).get("groups", []))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"Cannot read the rig file {rig}: {cause}. `fr3ds inspect --write-rig` writes one.") from None
    except UsageError as error:
        raise UsageError(f"{rig}: {error}") from None


def groups_as_toml(schema: Schema, features: Mapping[str, Described]) -> str:
    """The `[[groups]]` that state this schema, with columns by name where that is safe."""

    def selection(key: str, columns: Sequence[int]) -> list[str] | list[int]:
        names = features[key].column_names
        return [names[column] for column in columns] if names and len(set(names)) == len(names) else list(columns)

    def toml(value: object) -> str:
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

    tables = []
    for group in schema.groups:
        entry = msgspec.to_builtins(group) | {"columns": selection(group.feature, group.columns), "mode": group.mode}
        lines = [f"{key} = {toml(value)}" for key, value in entry.items() if key != "follower"]
        if follower := group.follower:
            columns = toml(selection(follower.feature, follower.columns))
            lines.append(f"follower = {{ feature = {toml(follower.feature)}, columns = {columns} }}")
        elif group.role is not Role.STATE and group.mode is Mode.ABSOLUTE:
            lines.append("follower = false")
        tables.append("\n".join(["[[groups]]", *lines, ""]))
    return "\n".join(tables)
