import numpy as np
import pytest
from helpers import write_motion
from hypothesis import given, settings
from hypothesis import strategies as st

import fr3ds
from fr3ds.dataset.motion import load_motion
from fr3ds.dataset.read import Dataset
from fr3ds.samples.teleop import teleoperate
from fr3ds.signals.convention import study_action
from fr3ds.signals.motion import next_state

NAMES = [
    f"{side}_{name}"
    for side in ("left", "right")
    for name in ("joint1", "joint2", "joint3", "hand_thumb", "hand_index", "hand_middle")
]
LEFT, LEFT_HAND, RIGHT, RIGHT_HAND = (slice(first, first + 3) for first in range(0, 12, 3))


def two_arms(lags=(3, 8)):
    """(state, action): each arm trails by its ticks, and the hands are achieved."""
    action = np.hstack([teleoperate(450, seed, 30).command[:, :6] for seed in (0, 1)])
    state = action.copy()
    for arm, lag in zip((LEFT, RIGHT), lags, strict=True):
        state[:, arm] = fr3ds.respond([fr3ds.JointFilter(30, (lag - 2.5) / 30)] * 3, action[:, arm], 30)
    for hand in (LEFT_HAND, RIGHT_HAND):
        action[:, hand] = next_state(state[:, hand])
    return state, action


def write(root, state, action, orders=(range(12), range(12))):
    first, second = map(list, orders)
    names = {"observation.state": [NAMES[c] for c in first], "action": [NAMES[c] for c in second]}
    return write_motion(root, [state[:, first]], [action[:, second]], 30, names=names)


def study_of(root):
    motion, _ = load_motion(Dataset(root))
    return study_action(motion, motion.action)


def test_each_group_has_its_own_convention_and_lag(tmp_path):
    study = study_of(write(tmp_path, *two_arms((25, 29))))
    assert study.convention == "command"
    assert [(g.name, g.convention, round(g.lag_ticks)) for g in study.groups] == [
        ("left_arm", "command", 25),
        ("left_hand", "achieved", 1),
        ("right_arm", "command", 29),
        ("right_hand", "achieved", 1),
    ]


@pytest.mark.parametrize("kept", [np.random.default_rng(0).normal(30, 1, 450), 30.8])
def test_achieved_is_said_only_if_every_column_is(tmp_path, kept):
    state, _ = two_arms()
    action = next_state(state)
    action[:, 7] = kept
    study = study_of(write(tmp_path, state, action))
    assert (study.convention, study.groups[0].convention, study.groups[2].convention) == ("mixed", "achieved", "mixed")
    assert study.groups[2].next_state_error == pytest.approx(np.abs(action[:-1, 7] - state[1:, 7]).max())


@pytest.mark.parametrize("copied", [False, True])
def test_an_idle_arm_spoils_nothing(tmp_path, copied):
    state, action = two_arms()
    state[:, LEFT], action[:, LEFT] = np.random.default_rng(0).normal(0.5, 1e-3, (2, 450, 3))
    if copied:
        action[:, LEFT] = state[:, LEFT]
    study = study_of(write(tmp_path, state, action))
    assert (study.convention, study.lag_ticks) == ("command", pytest.approx(8, abs=0.5))
    assert [g.lag_ticks for g in fr3ds.identify(tmp_path).groups if g.lag_ticks] == [pytest.approx(8, abs=0.1)]


def test_an_arm_that_ignores_its_action_is_not_called_idle(tmp_path):
    state, action = two_arms()
    state[:, LEFT] = 0.5
    assert [group.convention for group in study_of(write(tmp_path, state, action)).groups[::2]] == ["other", "command"]


def test_motion_in_only_the_last_second_has_its_lag(tmp_path):
    action = two_arms()[1][(np.arange(150) - 120).clip(0)]
    study = study_of(write(tmp_path, action[(np.arange(150) - 4).clip(0)], action))
    assert study.lag_ticks == 4


def test_the_follower_goes_by_arm(tmp_path):
    result = fr3ds.identify(write(tmp_path, *two_arms()))
    assert [(g.name, round(g.lag_ticks, 1)) for g in result.groups] == [("left_arm", 3), ("right_arm", 8)]
    assert "3.0 ticks (100 ms) on left_arm and by 8.0 ticks" in result.verdict
    replays = fr3ds.simulate_filter(tmp_path).groups
    assert [group.rows[-1].lag_ticks for group in replays] == pytest.approx([2, 7], abs=0.1)
    left, right = (fr3ds.simulate_chunks(tmp_path, group=f"{side}_arm").runs[0] for side in ("left", "right"))
    assert left.efficiency > right.efficiency + 0.2
    with pytest.raises(fr3ds.UsageError, match="Choose from: left_arm, left_hand"):
        fr3ds.identify(tmp_path, group="arm")


def test_an_achieved_arm_beside_a_commanded_one_is_left_out(tmp_path):
    state, action = two_arms()
    action[:, LEFT] = next_state(state[:, LEFT])
    result = fr3ds.identify(write(tmp_path, state, action))
    assert [fit.name for fit in result.joints] == NAMES[RIGHT]
    assert "'achieved'" in {item.what: item.reason for item in result.left_out}["left_arm"]
    assert study_of(tmp_path).convention == "mixed"
    assert fr3ds.simulate_chunks(tmp_path, group="left_arm", wn=30).action == "achieved"


@pytest.fixture(scope="module")
def in_order(tmp_path_factory):
    folder = tmp_path_factory.mktemp("in-order")
    return fr3ds.identify(write(folder / "dataset", *two_arms()), save=folder / "follower.json"), folder


@settings(max_examples=5)
@given(orders=st.tuples(st.permutations(range(12)), st.permutations(range(12))))
def test_shuffled_columns_change_no_fit(tmp_path_factory, in_order, orders):
    expected, folder = in_order
    root = write(tmp_path_factory.mktemp("shuffled"), *two_arms(), orders)
    assert {fit.name: fit for fit in fr3ds.identify(root).joints} == {fit.name: fit for fit in expected.joints}
    ours, theirs = (
        {g.name: (g.convention, g.lag_ticks) for g in study_of(r).groups} for r in (root, folder / "dataset")
    )
    assert ours == theirs
    saved = fr3ds.simulate_filter(root, follower=folder / "follower.json").follower
    assert {j.name: j.delay_s for j in saved.joints} == {fit.name: fit.delay_s for fit in expected.joints}


def test_real_g1(outside):
    study = study_of(outside / "g1-v21")
    right = next(group for group in study.groups if group.name == "right_arm")
    assert study.convention == "command" and 3 <= right.lag_ticks == study.lag_ticks <= 4
    result = fr3ds.identify(outside / "g1-v21")
    assert [(g.name, g.lag_ticks) for g in result.groups] == [
        ("left_arm", None),
        ("right_arm", pytest.approx(3.5, abs=0.5)),
    ]
    assert [fit.fit for fit in result.joints] == ["still"] * 7 + ["good"] * 7
    alone = fr3ds.identify(outside / "g1-v21", group="left_arm").joints
    assert all(fit.lag_ticks < 20 for fit in alone if fit.fit == "good")


def test_real_key_per_quantity(outside):
    study = study_of(outside / "split-keys-v21")
    assert (study.convention, [arm.name for arm in study.arms]) == ("command", ["joints"])
    assert [fit.lag_ticks for fit in fr3ds.identify(outside / "split-keys-v21").joints[1:4]] == pytest.approx(
        [2] * 3, abs=0.1
    )
    assert fr3ds.simulate_chunks(outside / "split-keys-v21").runs[0].efficiency < 0.95
