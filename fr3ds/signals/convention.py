"""Measure what an action is, group by group: the leader's command, the next state, the current one, or none of these."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fr3ds.arrays import Array
from fr3ds.schema.groups import Convention, Group, Kind, Mode
from fr3ds.schema.numbers import MAX_UNEXPLAINED
from fr3ds.signals.lag import trailing_of
from fr3ds.signals.motion import Columns, Motion

ROUNDING = 2e-7  # relative; float32 holds no more
FAINT = 0.1  # of the travel of the busiest arm or joint; what moves less says little about a lag
UNDECIDED = Convention.UNDECIDED
_FINGERS = (Kind.GRIPPER, Kind.HAND)


@dataclass(frozen=True)
class Pair:
    """A column of the action, and the column of the state that follows it."""

    name: str
    action: int
    state: int
    gripper: bool  # or part of a hand
    lag_ticks: float  # action[t] best matches state[t + lag]
    offset: float  # median of action - state at that lag
    spread: float  # standard deviation of the state; 0 if the action never changes
    travel: float  # standard deviation within episodes, of whichever of the two moves less
    asked: float  # the same of the action alone
    tracks: bool  # the state explains most of the action
    position: int  # in `ActionStudy.pairs`, and in the columns of its arrays


@dataclass(frozen=True)
class GroupStudy:
    """One group of the action. Its convention holds for every one of its columns."""

    group: Group  # its columns are those of `Motion`
    convention: Convention  # OTHER if no state follows it; UNDECIDED if it stands still
    lag_ticks: float | None  # by which the state trails; None unless it moves and is followed
    pairs: list[Pair]  # in the order of the group's columns; none without a follower
    by_episode: list[Convention]
    next_state_error: float | None  # max |action[t] - state[t+1]| over all its columns

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def kind(self) -> Kind:
        return self.group.kind

    @property
    def is_unpaired(self) -> bool:
        """It moves and may hold positions, but the schema names no state that follows it."""
        return self.convention is Convention.OTHER and not self.pairs and self.group.mode is Mode.ABSOLUTE

    @property
    def travel(self) -> float:
        return max((pair.travel for pair in self.pairs), default=0.0)


@dataclass(frozen=True)
class ActionStudy:
    """`convention`, `by_episode` and `lag_ticks` are the verdict on the arms; `groups` has each group's own."""

    convention: Convention  # COMMAND, ACHIEVED, CURRENT, MIXED or OTHER; UNDECIDED if nothing moves
    groups: list[GroupStudy]  # every group of the action
    arms: list[GroupStudy]  # those that the verdict is on, and that a state follows: the arms, or else poses, and so on
    pairs: list[Pair]  # of all groups, in the order of the action's columns
    by_episode: list[Convention]
    labels: Array  # (E, pairs) str
    next_state_error: Array  # (E, pairs) max |action[t] - state[t+1]|

    @property
    def arm(self) -> list[Pair]:
        """The pairs of `arms`, each arm from its first joint to its last."""
        return [pair for arm in self.arms for pair in arm.pairs]

    @property
    def lag_ticks(self) -> float | None:
        """Of the arm that moves most."""
        timed = [arm for arm in self.arms if arm.lag_ticks is not None]
        return max(timed, key=lambda arm: arm.travel).lag_ticks if timed else None

    def convention_of(self, position: int) -> Convention:
        """The convention of one pair over all episodes."""
        return _combine(self.labels[:, position].tolist())


def study_action(motion: Motion, action: Columns) -> ActionStudy:
    """`action` is `motion.action` or `motion.command`. Its groups say which columns of the state follow it."""
    pairs = _pairs(motion, action)
    labels, errors = _label_columns(motion, action, pairs)
    by_column = {pair.action: pair for pair in pairs}
    judged = groups_to_judge(action.groups)
    busiest = max((by_column[c].travel for group in judged if group.follower for c in group.columns), default=0.0)
    groups = []
    for group in action.groups:
        if group.follower:
            own = [by_column[column] for column in group.columns]
            groups.append(_study_followed(group, own, labels, errors, busiest if group in judged else 0.0))
        else:
            moves = any(np.ptp(action.values[:, column]) > 0 for column in group.columns)
            convention = Convention.OTHER if moves else UNDECIDED
            groups.append(GroupStudy(group, convention, None, [], [convention] * len(motion.episodes), None))
    verdicts = [study for study in groups if study.group in judged]
    arms = [study for study in verdicts if study.pairs and study.convention is not Convention.OTHER]
    by_episode = _verdict_by_episode(verdicts, busiest, len(motion.episodes))
    return ActionStudy(_combine(by_episode), groups, arms, pairs, by_episode, labels, errors)


def agrees(declared: object, measured: str) -> bool:
    """A recovered command measures as a command, and an action with noise on it as anything."""
    is_recovered = declared == Convention.RECOVERED and measured == Convention.COMMAND
    return is_recovered or declared in (measured, Convention.AUGMENTED)


def most_common(conventions: Iterable[str]) -> Convention:
    counts = Counter(label for label in conventions if label != UNDECIDED)
    return Convention(counts.most_common(1)[0][0]) if counts else UNDECIDED


def _combine(labels: Iterable[str]) -> Convention:
    decided = set(labels) - {UNDECIDED}
    return Convention.MIXED if len(decided) > 1 else Convention(next(iter(decided), UNDECIDED))


def groups_to_judge(groups: Sequence[Group]) -> list[Group]:
    """The arms; without any, the poses, and so on. Other keys may hold the same motion again, as steps."""
    ranks = (
        [group for group in groups if group.is_arm],
        [group for group in groups if group.kind is Kind.POSE],
        [group for group in groups if group.kind is not Kind.GRIPPER],
    )
    for rank in ranks[:2]:
        if followed := {group.feature for group in rank if group.follower}:
            return [group for group in rank if group.feature in followed]
    return next((rank for rank in ranks if rank), [])


def _pairs(motion: Motion, action: Columns) -> list[Pair]:
    links = sorted(
        (column, partner, group.kind in _FINGERS)
        for group in action.groups
        if group.follower
        for column, partner in zip(group.columns, group.follower.columns, strict=True)
    )
    found = trailing_of(motion, action, [link[0] for link in links], [link[1] for link in links])
    return [
        Pair(
            name=action.name(column) if action.names else motion.state.name(partner),
            action=column,
            state=partner,
            gripper=gripper,
            lag_ticks=float(found.lag_ticks[position]),
            offset=float(found.offset[position]),
            spread=float(found.spread[position]),
            travel=float(found.travel[position]),
            asked=float(found.asked[position]),
            tracks=bool(found.unexplained[position] < MAX_UNEXPLAINED),
            position=position,
        )
        for position, (column, partner, gripper) in enumerate(links)
    ]


def _label_columns(motion: Motion, action: Columns, pairs: list[Pair]) -> tuple[Array, Array]:
    """(E, pairs) conventions, and (E, pairs) max |action[t] - state[t+1]|. Every row counts."""
    shape = (len(motion.episodes), len(pairs))
    errors = np.zeros(shape)
    achieved, current, moves = (np.zeros(shape, bool) for _ in range(3))
    has_next = motion.rows_with_future(1)
    for position, pair in enumerate(pairs):
        target = np.ascontiguousarray(action.values[:, pair.action])
        state = np.ascontiguousarray(motion.state.values[:, pair.state])
        tolerance = ROUNDING * np.abs(state).max()
        errors[:, position] = motion.peak_by_episode(np.abs(target - np.roll(state, -1)) * has_next)
        achieved[:, position] = errors[:, position] <= tolerance
        if (ahead := round(pair.lag_ticks)) > 1:  # a later state is no more a command than the next one
            error = motion.peak_by_episode(np.abs(target - np.roll(state, -ahead)) * motion.rows_with_future(ahead))
            achieved[:, position] |= (error <= tolerance) & (np.diff(motion.bounds) > 2 * ahead)
        current[:, position] = motion.peak_by_episode(np.abs(target - state)) <= tolerance
        moves[:, position] = motion.peak_by_episode(target) + motion.peak_by_episode(-target) > tolerance
    cases = [~moves | (achieved & current), achieved, current]
    labels = np.select(
        cases, [UNDECIDED.value, Convention.ACHIEVED.value, Convention.CURRENT.value], Convention.COMMAND.value
    )
    for group in action.groups:
        # A target that holds still, away from its state, is a command beside columns that copy theirs.
        own = np.isin([pair.action for pair in pairs], group.columns)
        copies = (own & moves & (achieved ^ current)).any(axis=1, keepdims=True)
        labels[copies & own & ~achieved & ~current] = Convention.COMMAND.value
    return labels, errors


def _study_followed(group: Group, pairs: list[Pair], labels: Array, errors: Array, busiest: float) -> GroupStudy:
    positions = [pair.position for pair in pairs]
    by_episode = [_combine(row) for row in labels[:, positions].tolist()]
    linear = pairs[: -group.rotation.width] if group.rotation else pairs
    longest = max(pair.travel for pair in linear or pairs)
    telling = [pair for pair in linear or pairs if pair.spread > 0 and pair.travel >= FAINT * longest]
    tracking = [pair for pair in telling if pair.tracks]
    convention = _combine(by_episode)
    # A grasp stops fingers short of their target, and a rotation may wrap or change sign.
    must_track = group.kind not in _FINGERS and not (group.rotation and group.rotation.width == len(pairs))
    if convention is Convention.COMMAND and must_track and 2 * len(tracking) < max(len(telling), 1):
        convention = UNDECIDED if max(pair.asked for pair in pairs) < FAINT * busiest else Convention.OTHER
        by_episode = [convention] * len(by_episode)
    lags = [pair.lag_ticks for pair in tracking or (telling if group.kind in _FINGERS else []) if pair.travel > 0]
    is_timed = lags and convention not in (Convention.OTHER, UNDECIDED)
    lag = round(float(np.median(lags)), 2) if is_timed else None
    return GroupStudy(group, convention, lag, pairs, by_episode, float(errors[:, positions].max()))


def _verdict_by_episode(arms: list[GroupStudy], busiest: float, episodes: int) -> list[Convention]:
    if all(arm.convention in (Convention.OTHER, UNDECIDED) for arm in arms):
        return [_combine(arm.convention for arm in arms)] * episodes
    working = [arm for arm in arms if arm.travel >= FAINT * busiest]
    verdicts = []
    for episode in range(episodes):
        if _combine(arm.by_episode[episode] for arm in working) is Convention.COMMAND:
            verdicts.append(Convention.COMMAND)  # a recorder may copy an idle arm's state into its action
        else:
            own = (arm.by_episode[episode] for arm in arms)
            verdicts.append(_combine(Convention.COMMAND if label is Convention.OTHER else label for label in own))
    return verdicts
