"""Rig files and `--map`: what one rig's tables mean."""

import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from fr3ds import names
from fr3ds.errors import DataError, Fr3dsError, UsageError, reading, require_choice

FORMAT_VERSION = 1
BUILT_IN = {"grinding": Path(__file__).with_name("grinding_rig.toml")}
TIME, NOTHING = "time", "none"
KEYS = {
    "state": names.STATE,
    "command": names.COMMAND,
    "velocity": names.VELOCITY,
    "effort": names.EFFORT,
    "wrench": names.WRENCH,
    "pose": names.EE_POSE,
}
_SYNONYMS = {key: feature for feature, key in KEYS.items()} | {
    "joints": "state",
    "action": "command",
    "timestamp": TIME,
}

Seconds = tuple[float, float]


@dataclass(frozen=True)
class Mapped:
    """Where a feature is in the tables, and what is done to it."""

    columns: str  # alternatives a|b, of items a,b, each a name, a pattern or positions 2-7, then perhaps [unit]
    file: str = "*"
    unit: str | None = None
    names: tuple[str, ...] | None = None
    axes: tuple[str, ...] | None = None  # the sensor's axis for each of the robot's x, y and z
    tare: Seconds | bool = False  # True takes the episode's window
    optional: bool = False

    def is_in(self, path: Path) -> bool:
        return fnmatchcase(path.name.lower(), self.file.lower())


@dataclass(frozen=True)
class EpisodeFacts:
    task: str = ""
    split: str | None = None
    tare: Seconds | None = None  # a contact-free window, from the start


@dataclass(frozen=True)
class Rig:
    features: Mapping[str, Mapped] = field(default_factory=dict)
    robot: str | None = None
    licence: str | None = None
    fps: float | None = None
    ignore: tuple[str, ...] = ()  # patterns of file names
    rules: tuple[tuple[tuple[str, ...], Mapping[str, Any]], ...] = ()  # patterns of episode names, and their facts
    file: str | None = None  # as the user named it

    def facts(self, episode: str) -> EpisodeFacts:
        """For the name of a file or a folder. Later rules win."""
        facts = EpisodeFacts()
        for patterns, values in self.rules:
            if any(matches(pattern, episode) for pattern in patterns):
                facts = replace(facts, **values)
        return facts

    def with_columns(self, columns: Mapping[str, str]) -> "Rig":
        changed = {name: replace(self.features.get(name, Mapped("")), columns=text) for name, text in columns.items()}
        return replace(self, features={**self.features, **changed})

    def content(self) -> dict[str, Any]:
        """As a rig file would hold it."""
        features = {
            name: {key: value for key, value in vars(mapped).items() if value} for name, mapped in self.features.items()
        }
        rules = [{"match": patterns, **values} for patterns, values in self.rules]
        top = {"robot": self.robot, "licence": self.licence, "fps": self.fps, "ignore": self.ignore}
        return {key: value for key, value in (top | {"features": features, "episodes": rules}).items() if value}

    @property
    def names_files(self) -> bool:
        return any(mapped.file != "*" for mapped in self.features.values())

    def ignores(self, path: Path) -> bool:
        return any(fnmatchcase(path.name.lower(), pattern.lower()) for pattern in self.ignore)


def matches(pattern: str, episode: str) -> bool:
    """A pattern matches the whole name, or its start up to a separator."""
    return any(fnmatchcase(episode.lower(), pattern.lower() + end) for end in ("", "[!0-9a-z]*"))


def choose_rig(rig: str | Path | None, mapping: Mapping[str, str] | Sequence[str] | None) -> Rig | None:
    """`mapping` is {feature: pattern}, or 'feature=pattern' items. It overrides the rig file's columns."""
    chosen = load_rig(rig) if rig else None
    if not mapping:
        return chosen
    items = [f"{key}={value}" for key, value in mapping.items()] if isinstance(mapping, Mapping) else mapping
    patterns: dict[str, list[str]] = {}
    for item in [items] if isinstance(items, str) else items:
        feature, _, pattern = item.partition("=")
        if not pattern.strip():
            raise UsageError(f"--map {item} must be FEATURE=COLUMNS, as in --map 'wrench=ch1,ch2,ch3,ch4,ch5,ch6'.")
        patterns.setdefault(_feature_name(feature), []).append(pattern.strip())
    return (chosen or Rig()).with_columns({feature: "|".join(options) for feature, options in patterns.items()})


def load_rig(source: str | Path) -> Rig:
    path = BUILT_IN.get(str(source)) or Path(source).expanduser()
    try:
        with reading("it as TOML"):
            return replace(rig_from(tomllib.loads(path.read_text("utf-8-sig"))), file=str(source))
    except Fr3dsError as error:
        raise UsageError(f"--rig {source}: {str(error).rstrip('.')}. {BUILT_IN['grinding']} is an example.") from error


def _feature_name(text: str) -> str:
    name = text.strip().lower()
    name = _SYNONYMS.get(name, name).removeprefix("observation.")
    if not re.fullmatch(r"\w{1,100}", name):
        raise UsageError(f"{text!r} cannot name a feature. Use {', '.join([TIME, *KEYS])}, or a word of your own.")
    return name


def rig_from(content: Mapping[str, Any]) -> Rig:
    top = _entries(content, ("format_version", "robot", "licence", "fps", "ignore", "features", "episodes"), "the top")
    if not top:
        raise DataError("it is empty")
    if float(top.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise UsageError("it comes from a newer fr3ds")
    fps = float(top["fps"]) if "fps" in top else None
    if fps is not None and not 1 <= fps <= 1000:
        raise DataError("fps must be from 1 to 1000")
    rules = []
    for rule in [top["episodes"]] if isinstance(top.get("episodes"), dict) else top.get("episodes", []):
        values = _entries(rule, ("match", "task", "split", "tare"), "[[episodes]]")
        patterns = _texts(values.pop("match", "*"))
        facts = {key: _window(value) if key == "tare" else str(value).strip() for key, value in values.items()}
        if "split" in facts:
            facts["split"] = str(facts["split"]).lower()
            require_choice("split", facts["split"], ("train", "test"))
        rules.append((patterns, facts))
    robot, licence = (str(top[key]).strip() if key in top else None for key in ("robot", "licence"))
    features = {_feature_name(name): _mapped(name, entry) for name, entry in top.get("features", {}).items()}
    if any("tare" in facts for _, facts in rules) and not any(mapped.tare is True for mapped in features.values()):
        raise DataError(
            "[[episodes]] has a tare window, but no feature uses it. Add tare = true under [features.wrench]"
        )
    return Rig(features, robot, licence, fps, _texts(top.get("ignore", [])), tuple(rules))


def _mapped(name: str, entry: Any) -> Mapped:
    known = ("columns", "file", "unit", "names", "axes", "tare", "optional")
    values = _entries(entry if isinstance(entry, dict) else {"columns": entry}, known, f"[features.{name}]")
    axes = tuple(axis.lower().lstrip("+") for axis in _texts(values["axes"])) if "axes" in values else None
    if axes is not None and sorted(axis.removeprefix("-") for axis in axes) != ["x", "y", "z"]:
        raise DataError(f'axes of {name} must use x, y and z once each, as in ["y", "-x", "z"]')
    if axes and ("".join(axis[-1] for axis in axes) in "xyzxy") != ("".join(axes).count("-") % 2 == 0):
        raise DataError(f"axes of {name} are a mirror image, which no mounting gives. Check their signs")
    if not isinstance(values.get("optional", False), bool):
        raise DataError(f"optional of {name} must be true or false, without quotes")
    tare = values.get("tare", False)
    return Mapped(
        columns=",".join(_texts(values.get("columns", []))),
        file=str(values.get("file", "*")).strip(),
        unit=str(values["unit"]).strip() if "unit" in values else None,
        names=_texts(values["names"]) if "names" in values else None,
        axes=axes,
        tare=tare if isinstance(tare, bool) else _window(tare),
        optional=values.get("optional", False),
    )


def _entries(table: Mapping[str, Any], known: Collection[str], place: str) -> dict[str, Any]:
    entries = {
        key.strip().lower().replace("-", "_").replace("license", "licence"): value for key, value in table.items()
    }
    if unknown := [key for key in entries if key not in known]:
        raise DataError(f"{unknown[0]!r} in {place} is not one of {', '.join(known)}")
    return entries


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(str(item).strip() for item in (value if isinstance(value, list) else [value]))


def _window(value: Any) -> Seconds:
    if not isinstance(value, list) or len(value) != 2 or not 0 <= float(value[0]) < float(value[1]):
        raise DataError(f"a tare window is [from, to] in seconds, not {value!r}")
    return float(value[0]), float(value[1])
