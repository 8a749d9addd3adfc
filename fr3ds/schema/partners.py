"""Which measured column follows each column of an action or a command."""

from collections import Counter

import numpy as np

from fr3ds.schema import numbers
from fr3ds.schema import vocabulary as v
from fr3ds.schema.axes import rotation_of
from fr3ds.schema.columns import Column, Part
from fr3ds.schema.evidence import Sample
from fr3ds.schema.groups import Mode

_FINGERS = (Part.GRIPPER, Part.HAND)


def find_partners(targets: list[Column], states: list[list[Column]], sample: Sample | None) -> None:
    """Set `partner` on one feature's columns: by name, then by label or key, then by the numbers."""
    wanted = [column for column in targets if _is_position(column)]
    key = v.identity(v.words(targets[0].feature))
    by_likeness = sorted(states, key=lambda state: _distance(key, state[0].feature))
    candidates = [[column for column in state if _is_position(column)] for state in by_likeness]
    for measured in candidates:
        _pair_by_name(wanted, measured)
    for measured in candidates:
        _pair_by_meaning(wanted, measured)
    for measured in candidates:
        if sample:
            _pair_by_numbers(wanted, measured, sample)
    for column in wanted:
        if column.partner:
            _share_meaning(column, column.partner)


def _is_position(column: Column) -> bool:
    return column.mode is Mode.ABSOLUTE and (column.assumed or column.part not in (Part.OTHER, Part.WRENCH))


def _distance(key: v.Words, state_key: str) -> tuple[int, bool]:
    return len(set(key) ^ set(v.identity(v.words(state_key)))), state_key != "observation.state"


def _free(targets: list[Column], measured: list[Column]) -> tuple[list[Column], list[Column]]:
    taken = {column.partner for column in targets}
    return [column for column in targets if column.partner is None], [c for c in measured if c not in taken]


def _pair_by_name(targets: list[Column], measured: list[Column]) -> None:
    targets, measured = _free(targets, measured)
    counts = Counter((v.identity(column.name), column.owner) for column in measured)
    by_name = {(v.identity(column.name), column.owner): column for column in measured}
    for column in targets:
        name = v.identity(column.name)
        if not name or counts[name, column.owner] != 1:
            continue
        state = by_name[name, column.owner]
        is_alike = state.part is column.part or {state.part, column.part} <= set(_FINGERS)
        same_axis = not (column.axis and state.axis) or column.axis.angular == state.axis.angular
        if column.is_named:
            fits = same_axis and (is_alike or column.assumed or state.assumed)
        else:  # motor_3 is the same motor only in a feature that is cut alike
            fits = column.context == state.context and column.name == state.name and len(targets) == len(measured)
        if fits:
            column.partner = state


def _pair_by_meaning(targets: list[Column], measured: list[Column]) -> None:
    """Whole groups of the same part, owner and width pair in their order."""
    theirs = _whole_groups(measured)
    taken = {column.partner for column in targets}
    for (label, *meaning), group in _whole_groups(targets).items():
        alike = [key for key in theirs if list(key[1:]) == meaning and len(theirs[key]) == len(group)]
        alike = [key for key in alike if key[0] == label] or alike
        if len(alike) != 1 or any(column.partner for column in group) or taken & set(theirs[alike[0]]):
            continue
        other = theirs[alike[0]]
        if any(column.assumed for column in group + other) and not (label and label == alike[0][0]):
            continue
        if _layout(group) == _layout(other):
            _pair_in_order(group, other)
            taken.update(other)


def _pair_in_order(targets: list[Column], measured: list[Column]) -> None:
    """A wrist's roll pairs with the wrist's roll, wherever it stands; the rest pair in turn."""
    for column in targets:
        if column.axis is None and v.has(column.name, v.MOTIONS):
            alike = [state for state in _free(targets, measured)[1] if _joint(state) == _joint(column)]
            column.partner = alike[0] if len(alike) == 1 else None
    for column, state in zip(*_free(targets, measured), strict=True):
        column.partner = state


def _joint(column: Column) -> tuple[tuple[int, ...], frozenset[str]]:
    return v.joint_order(column.name), v.MOTIONS.intersection(column.name)


def _whole_groups(columns: list[Column]) -> dict[tuple[str, Part, str], list[Column]]:
    groups: dict[tuple[str, Part, str], list[Column]] = {}
    for column in sorted(columns, key=lambda column: column.order):
        groups.setdefault((column.label, column.part, column.owner), []).append(column)
    return groups


def _layout(group: list[Column]) -> object:
    axes = [column.axis for column in group if column.axis]
    return [axis.angular for axis in axes], rotation_of(axes)


def _pair_by_numbers(all_targets: list[Column], all_measured: list[Column], sample: Sample) -> None:
    targets, measured = _free(all_targets, all_measured)
    if not targets or not measured or not any(column.assumed for column in targets + measured):
        return
    sent = sample.take(targets[0].feature, [column.index for column in targets])
    values = sample.take(measured[0].feature, [column.index for column in measured])
    if sent is None or values is None:
        return
    misfit = numbers.unexplained(sent, values, sample)
    allowed = np.array([[target.assumed or state.assumed for state in measured] for target in targets])
    # Joints often move together, so the same position wins unless another fits far better.
    cost = misfit * np.where(np.eye(*misfit.shape), 0.25, 1)
    found: dict[int, int] = {}
    for row, place in zip(*np.unravel_index(np.argsort(cost, axis=None), cost.shape), strict=True):
        fits = allowed[row, place] and misfit[row, place] < numbers.MAX_UNEXPLAINED
        if fits and row not in found and place not in found.values():
            found[int(row)] = int(place)
    moving = sum(np.ptp(sent[:, row]) > 0 and column.part not in _FINGERS for row, column in enumerate(targets))
    if 2 * len(found) < moving:
        return  # a chance likeness
    both_named = all(column.is_named for column in targets + measured)
    if len(targets) == len(measured) and not both_named and not measured[0].label:
        is_main = not measured[0].context
        if found or is_main:  # what fits nothing keeps its place
            found |= {n: n for n in range(len(targets)) if n not in found and n not in found.values() and allowed[n, n]}
    for row, place in found.items():
        targets[row].partner = measured[place]


def _share_meaning(target: Column, state: Column) -> None:
    """Of two partners, the one that is described describes the other."""
    if target.assumed and not (state.assumed and state.part in (Part.ARM, Part.OTHER)):
        known, unknown = state, target
    elif state.assumed and target.part is not Part.OTHER:
        known, unknown = target, state
    else:
        return
    unknown.part, unknown.owner, unknown.axis = known.part, known.owner, known.axis
