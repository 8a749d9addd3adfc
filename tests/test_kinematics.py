import re

import h5py
import numpy as np
import pytest
from helpers import column, meta, reasons, write_motion
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import fr3ds
from fr3ds.kinematics.arm import franka, from_urdf
from fr3ds.kinematics.poses import fit_tool, pose_deltas, to_matrices

PLANAR_URDF = """<robot name="planar">
<link name="base"/><link name="upper"/><link name="fore"/><link name="tool0"/><link name="tip"/>
<joint name="shoulder" type="continuous"><parent link="base"/><child link="upper"/><axis xyz="0 0 1"/></joint>
<joint name="elbow" type="revolute"><parent link="upper"/><child link="fore"/><origin xyz="0.4 0 0"/>
  <axis xyz="0 0 1"/><limit lower="-3" upper="3" effort="1" velocity="1"/></joint>
<joint name="mount" type="fixed"><parent link="fore"/><child link="tool0"/><origin xyz="0.3 0 0"/></joint>
<joint name="finger" type="prismatic"><parent link="tool0"/><child link="tip"/>
  <axis xyz="0 1 0"/><limit lower="0" upper="1" effort="1" velocity="1"/></joint>
</robot>"""

# Joints, and the fingertips' pose in the base frame. Multiplied out from Franka's modified DH table without fr3ds,
# whose samples use its own kinematics and so agree with any table.
KNOWN_POSES = {
    "upright": (
        [0, 0, 0, 0, 0, 0, 0],  # z is 0.333 + 0.316 + 0.384 - 0.107 - 0.1034
        [[0.707107, 0.707107, 0, 0.088], [0.707107, -0.707107, 0, 0], [0, 0, -1, 0.8226]],
    ),
    "ready": (
        [0, -np.pi / 4, 0, -3 * np.pi / 4, 0, np.pi / 2, np.pi / 4],
        [[1, 0, 0, 0.306891], [0, -1, 0, 0], [0, 0, -1, 0.486882]],
    ),
    "left": (
        [0.3, -0.5, 0.7, -1.9, -0.4, 1.6, 0.9],
        [
            [0.622243, 0.525927, 0.579840, 0.260526],
            [0.766404, -0.560188, -0.314348, 0.352819],
            [0.159495, 0.639992, -0.751646, 0.592517],
        ],
    ),
    "right": (
        [-1.2, 0.8, -0.6, -1.1, 1.3, 2.4, -2.0],
        [
            [0.853758, 0.329006, 0.403551, 0.047992],
            [0.519199, -0.479727, -0.707315, -0.870070],
            [-0.039116, 0.813399, -0.580390, 0.402504],
        ],
    ),
}


@pytest.fixture
def urdf(tmp_path):
    (tmp_path / "arm.urdf").write_text(PLANAR_URDF)
    return tmp_path / "arm.urdf"


def planar_tip(joints):
    angles = np.cumsum(joints, axis=1)
    return np.column_stack([np.cos(angles) @ [0.4, 0.3], np.sin(angles) @ [0.4, 0.3], np.zeros(len(joints))])


@pytest.mark.parametrize("name", KNOWN_POSES)
def test_forward_kinematics_gives_known_poses(name):
    joints, pose = KNOWN_POSES[name]
    fingertips = franka().last_joint_poses(np.array([joints])) @ franka().tool
    np.testing.assert_allclose(fingertips[0, :3], pose, atol=1e-6)


def test_forward_kinematics_matches_a_real_panda(outside):
    logs = sorted(outside.glob("panda-logs/*/robot_state.csv"))
    rows = np.vstack([np.loadtxt(path, delimiter=",", skiprows=1) for path in logs])
    logged = rows[:, 14:30].reshape(-1, 4, 4).transpose(0, 2, 1)
    last_joint = franka().last_joint_poses(rows[:, :7])
    errors = np.linalg.norm((last_joint @ franka().tool - logged)[:, :3, 3], axis=1)
    assert np.median(errors) < 1e-6 and errors.max() < 1e-3
    np.testing.assert_allclose(fit_tool(last_joint, logged).tool, franka().tool, atol=1e-4)


def test_a_urdf_matches_its_closed_form(urdf):
    joints = np.random.default_rng(0).uniform(-3, 3, (20, 2))
    arm = from_urdf(urdf, 2)
    np.testing.assert_allclose((arm.last_joint_poses(joints) @ arm.tool)[:, :3, 3], planar_tip(joints), atol=1e-12)
    with pytest.raises(fr3ds.UsageError, match="arm of 2 joints"):
        from_urdf(urdf, 7)


def test_action_ee_from_a_urdf(tmp_path, out, urdf, teleops):
    state, command = teleops[0].state[:, :2], teleops[0].command[:, :2]
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["data/demo_0/obs/joint_states"], file["data/demo_0/obs/commanded_joint_states"] = state, command
    fr3ds.convert(tmp_path / "a.hdf5", out, urdf=urdf, ee_frame="base")
    deltas = column(out, "action_ee")
    np.testing.assert_allclose(deltas[:, :3] * 0.1, planar_tip(command) - planar_tip(state), atol=1e-6)
    np.testing.assert_allclose(deltas[:, 5] * 0.5, (command - state).sum(axis=1), atol=1e-6)


@given(st.integers(0, 999))
def test_a_random_tool_is_recovered_and_ee_deltas_compose(seed):
    random = np.random.default_rng(seed)
    tool = to_matrices(np.hstack([random.uniform(-0.2, 0.2, 3), random.normal(size=4)])[None])[0]
    last_joint = franka().last_joint_poses(random.uniform(-2, 2, (30, 7)))
    poses = last_joint @ tool
    stale = poses.copy()
    stale[:3] = poses[3]
    fit = fit_tool(last_joint, stale)
    assert fit.plausible and np.allclose(fit.tool, tool)
    deltas = pose_deltas(poses[:-1], poses[1:], "ee")
    steps = to_matrices(np.hstack([deltas[:, :3], Rotation.from_rotvec(deltas[:, 3:]).as_quat()]))
    np.testing.assert_allclose(poses[:-1] @ steps, poses[1:], atol=1e-9)


def test_nothing_is_derived_from_a_model_that_does_not_fit(logs, out):
    fr3ds.convert(logs, out, video=False)
    assert meta(out, "fr3ds")["episodes"][0]["tool"]["pose"][:3] == pytest.approx([0, 0, 0.2104], abs=1e-5)
    with h5py.File(logs, "r+") as file:
        file["data/demo_1/obs/ee_states"][:, :3] *= 1.5
    result = fr3ds.convert(logs, out, video=False, overwrite=True)
    assert "action_ee" not in result.features and "action_ee" in reasons(result)
    with pytest.raises(fr3ds.DataError, match=r"demo_1.*does not follow"):
        fr3ds.convert(logs, out, ee_scale=0.1, overwrite=True)


@pytest.mark.parametrize("shared_model", [False, True])
def test_action_ee_for_two_arms_in_degrees(tmp_path, out, urdf, teleops, shared_model):
    """The right arm of the model of both is turned by half a turn about z."""
    if not shared_model:
        arm = PLANAR_URDF.split("\n", 1)[1].replace('<link name="base"/>', "").removesuffix("</robot>")
        left, right = (re.sub(r'(name|link)="(?!base)', rf'\1="{side}_', arm) for side in ("left", "right"))
        right = right.replace(
            '<axis xyz="0 0 1"/></joint>', '<origin rpy="0 0 3.141592653589793"/><axis xyz="0 0 1"/></joint>', 1
        )
        urdf.write_text(f'<robot name="two"><link name="base"/>{left}{right}</robot>')
    names = ["right_elbow", "left_shoulder", "right_shoulder", "left_elbow"]
    state, command = teleops[0].state[:, 2:6], teleops[0].command[:, 2:6]
    named = dict.fromkeys(("observation.state", "action"), names)
    write_motion(tmp_path / "source", [np.degrees(state)], [np.degrees(command)], names=named)
    fr3ds.convert(tmp_path / "source", out, urdf=urdf, ee_frame="base")
    deltas, labels = column(out, "action_ee"), meta(out, "info")["features"]["action_ee"]["names"]
    for side, joints, sign in (("left", [1, 3], 1), ("right", [2, 0], 1 if shared_model else -1)):
        first, moved = labels.index(f"{side}_arm_dx"), planar_tip(command[:, joints]) - planar_tip(state[:, joints])
        np.testing.assert_allclose(deltas[:, first : first + 3] * 0.1, sign * moved, atol=1e-6)
