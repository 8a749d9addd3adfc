"""The features that all episodes have, with one meaning. Merging and appending compare schemas here."""

from collections.abc import Iterator

from msgspec.structs import replace

from fr3ds.names import ACTION, STATE
from fr3ds.pipeline.part import Converted, StoredFeature
from fr3ds.schema.groups import Group, Role, units_differ


class Agreement:
    def __init__(self, first: Converted, place: str) -> None:
        self._first, self._place = first, place
        self._features = dict(first.features)
        self._groups = {(group.feature, group.columns): group for group in first.groups}
        self._last: object = None
        self.misfits: dict[str, str] = {}  # by feature: why the episodes cannot share it
        # Without these there is no dataset: the state's and the action's positions.
        led = [
            (g.feature, g.follower.feature) for g in first.groups if g.is_arm and g.follower and g.role is Role.ACTION
        ]
        self.essential = {STATE, ACTION}.union(*led)

    @property
    def features(self) -> dict[str, StoredFeature]:
        return {key: feature for key, feature in self._features.items() if key not in self.misfits}

    @property
    def groups(self) -> tuple[Group, ...]:
        return tuple(
            replace(group, follower=None) if group.follower and group.follower.feature in self.misfits else group
            for group in self._groups.values()
            if group.feature not in self.misfits
        )

    def add(self, episode: Converted, place: str) -> None:
        """A unit that one episode lacks is no longer claimed for any."""
        if self._last == (seen := (episode.features, episode.groups, episode.declared)):
            return
        self._last = seen
        for key in dict.fromkeys([*self._first.features, *episode.features]):
            if key not in self._first.features or key not in episode.features:
                lacking = place if key in self._first.features else self._place
                self.misfits.setdefault(key, f"not every episode has it (first {lacking})")
            elif difference := next(self._differences(key, episode), None):
                aspect, ours, theirs = difference
                self.misfits.setdefault(key, f"{aspect} is {ours} in {self._place} but {theirs} in {place}")
            elif not episode.features[key].units:
                self._features[key] = replace(self._features[key], units=None)
        for group in episode.groups:
            if (own := self._groups.get((group.feature, group.columns))) and group.unit is None:
                self._groups[group.feature, group.columns] = replace(own, unit=None)

    def _differences(self, key: str, episode: Converted) -> Iterator[tuple[str, object, object]]:
        meanings = self._first.declared.get(key, {}), episode.declared.get(key, {})
        for aspect in sorted(meanings[0].keys() & meanings[1].keys()):
            if meanings[0][aspect] != meanings[1][aspect]:
                yield f"its {aspect}", meanings[0][aspect], meanings[1][aspect]
        ours, theirs = self._first.features[key], episode.features[key]
        for aspect in ("dtype", "shape", "names", "objects"):
            if getattr(ours, aspect) != getattr(theirs, aspect):
                yield f"its {aspect}", getattr(ours, aspect), getattr(theirs, aspect)
        if ours.frame and theirs.frame and ours.frame != theirs.frame:
            yield "its frame", ours.frame, theirs.frame
        if (
            ours.units
            and theirs.units
            and any(a and b and a != b for a, b in zip(ours.units, theirs.units, strict=False))
        ):
            yield "its units", ours.units, theirs.units
        for own in (group for group in self._first.groups if group.feature == key):
            for other in (g for g in episode.groups if g.feature == key and set(g.columns) & set(own.columns)):
                if own.kind is other.kind and units_differ(own.unit, other.unit):
                    yield f"the unit of {own.name}", own.unit, other.unit
                if own.rotation and other.rotation and own.rotation.is_quaternion != other.rotation.is_quaternion:
                    yield f"the rotation of {own.name}", own.rotation, other.rotation
