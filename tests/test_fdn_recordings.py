from contextlib import closing

import numpy as np
import pytest
from helpers import edit_json, write_motion

import fr3ds
from fr3ds.fdn.feed import Feed

VALUES = np.random.default_rng(0).normal(size=(4, 300, 14)).astype(np.float32)


def write(root, state_names, names=None, **more):
    state = VALUES[..., : len(state_names)]
    return write_motion(root, state, state, 100, names={"observation.state": state_names} | (names or {}), **more)


def first(root):
    return next(iter(fr3ds.fdn.load_recordings(root)))


def test_joints_effort_and_wrench_are_found_by_meaning(tmp_path):
    names = {
        "observation.effort": ["gripper.effort", "joint2.effort", "joint1.effort"],
        "observation.ft": ["tx", "ty", "tz", "fx", "fy", "fz"],
    }
    more = {"observation__effort": VALUES[..., 4:7], "observation__ft": VALUES[..., 7:13]}
    recording = first(write(tmp_path, ["index", "joint1.pos", "joint2.pos", "hand.pos"], names, **more))
    np.testing.assert_array_equal(recording.joints, VALUES[0][:, [1, 2]])
    np.testing.assert_array_equal(recording.actuation, VALUES[0][:, [6, 5]])
    np.testing.assert_array_equal(recording.wrench, VALUES[0][:, [10, 11, 12, 7, 8, 9]])


def test_a_force_beside_a_torque(tmp_path):
    more = {"observation__torque": VALUES[..., 6:9], "observation__force": VALUES[..., 3:6]}
    recording = first(write(tmp_path, ["a", "b", "c"], **more))
    np.testing.assert_array_equal(recording.wrench, VALUES[0][:, 3:9])
    assert recording.actuation is None


@pytest.mark.parametrize(
    ("splits", "held_out"),
    [({"train": "0:1,3:4", "val": "1:3"}, [1, 2]), ({"train": "0:4"}, [3]), ({"all": "0:4"}, [3])],
)
def test_episodes_outside_the_train_split_are_held_out(tmp_path, splits, held_out):
    write(tmp_path, ["a", "b"], observation__wrench=VALUES[..., 2:8])
    with edit_json(tmp_path / "meta/info.json") as info:
        info["splits"] = splits
    with closing(Feed(tmp_path)) as feed:
        assert [episode.episode for episode in feed.episodes if episode.split == "test"] == held_out
