"""What GELLO's robot drivers really put into their frames. Each has its own placeholders and conventions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fr3ds import names
from fr3ds.arrays import Array
from fr3ds.episode import LeftOut
from fr3ds.errors import DataError
from fr3ds.log import Stream
from fr3ds.wording import some

# By the width of `joint_positions`: arms, and whether each ends in a gripper.
ROBOTS = {6: (1, False), 7: (1, True), 8: (1, True), 12: (2, False), 14: (2, True), 16: (2, True)}
YAM_STEP_S = 0.01  # by which its driver divides the change of the command


@dataclass
class Decoded:
    streams: list[Stream] = field(default_factory=list)
    robot: str | None = None
    notes: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)

    def add(self, path: str, values: Array, **facts: Any) -> None:
        self.streams.append(Stream(path, lambda: values, values.shape[1], **facts))


def column_names(width: int, quantity: str) -> tuple[str, ...]:
    if width not in ROBOTS:
        raise DataError(f"joint_positions has {width} entries; GELLO's robots have {some(map(str, ROBOTS), 6)}")
    arms, gripper = ROBOTS[width]
    columns: list[str] = []
    for prefix in ("left_", "right_") if arms == 2 else ("",):
        columns += names.joint_names(width // arms - gripper, quantity, prefix)
        if gripper:
            columns.append(f"{prefix}gripper.{quantity}")
    return tuple(columns)


def echoes_commands(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """The YAM's driver logs its last command as the position, and that command's change as the velocity."""
    if "control" not in first or "joint_velocities" not in second:
        return False
    sent, before, after = (np.ravel(v) for v in (first["control"], first["joint_positions"], second["joint_positions"]))
    velocities = np.ravel(second["joint_velocities"])
    alike = np.array_equal(sent, after) and before.shape == after.shape == velocities.shape
    return alike and bool(np.allclose(velocities * YAM_STEP_S, after - before, atol=1e-6))


def decode(arrays: Mapping[str, Array], first: Mapping[str, Any], is_yam: bool) -> Decoded:
    """`arrays` has the (N, width) values of each key, and `first` is the first frame as it was pickled."""
    positions, control = arrays["joint_positions"], arrays.get("control")
    velocities, pose = arrays.get("joint_velocities"), arrays.get("ee_pos_quat")
    columns, result = column_names(positions.shape[1], "pos"), Decoded()
    if control is not None and control.shape != positions.shape:
        raise DataError(f"control has {control.shape[1]} entries but joint_positions has {len(columns)}")
    arms, has_gripper = ROBOTS[len(columns)]
    grippers = list(range(len(columns) // arms - 1, len(columns), len(columns) // arms)) if has_gripper else []
    copied = velocities is not None and np.array_equal(velocities, positions)
    blank = pose is not None and not pose[:, :3].any()
    simulated = isinstance(first.get("gripper_position"), np.floating | float)  # the real drivers give an array
    if len(columns) in (8, 16) and copied and blank:  # only the Panda's driver does both
        result.robot = "panda"
        if _counts_open_as_one(positions[:, grippers], None if control is None else control[:, grippers]):
            positions = positions.copy()
            positions[:, grippers] = 1 - positions[:, grippers]
            result.notes.append("the Panda's gripper state is inverted, so that 1 is closed as in the command")

    def units(of_gripper: str) -> tuple[str, ...]:
        return tuple(of_gripper if column in grippers else "rad" for column in range(len(columns)))

    commanded = names.OPEN_IS_1 if is_yam else names.OPEN_IS_0
    if is_yam:
        result.robot = "yam"
        reason = "the YAM's driver logs its last command as joint_positions; --map state=last_command keeps that"
        result.add("last_command", positions, names=columns, units=units(commanded), spare=reason)
    else:  # the simulator's gripper is a joint of its model, in that joint's own unit
        result.add("joint_positions", positions, names=columns, units=units("" if simulated else commanded))
    if control is not None:
        result.add("control", control, names=columns, units=units(commanded))
    if pose is not None and not blank and pose.shape[1] == 7:
        w_first = simulated or _fits_franka_with_w_first(positions, pose)
        result.add("ee_pos_quat", pose[:, [0, 1, 2, 4, 5, 6, 3]] if w_first else pose)
    elif pose is not None:
        result.left_out.append(LeftOut("ee_pos_quat", "a placeholder: all zeros" if blank else "not one arm's pose"))
    if velocities is not None and (copied or is_yam or not velocities.any()):
        kind = "differences of the command" if is_yam else "a copy of the positions" if copied else "all zeros"
        result.left_out.append(LeftOut("joint_velocities", f"a placeholder: {kind}"))
    elif velocities is not None:
        joints = [column for column in range(len(columns)) if column not in grippers]
        labels = tuple(column_names(len(columns), "vel")[column] for column in joints)
        values = velocities if velocities.shape[1] == len(joints) else velocities[:, joints]
        result.add("joint_velocities", values, names=labels, units=("rad/s",) * len(joints))
    return result


def _counts_open_as_one(state: Array, command: Array | None) -> bool:
    """The Panda's driver does, unless its owner mended it: then the state is low when told to open."""
    return command is None or not (command < 0.2).any() or bool(np.median(state[command < 0.2]) >= 0.5)


def _fits_franka_with_w_first(positions: Array, poses: Array) -> bool:
    """Whether a Franka's kinematics explain the quaternions as MuJoCo orders them, and not as the FR3's driver does."""
    from fr3ds.kinematics.arm import franka  # pinocchio and SciPy are slow to import
    from fr3ds.kinematics.poses import fit_tool, to_matrices

    rows = slice(None, None, len(poses) // 50 + 1)
    if (
        positions.shape[1] != 8
        or not np.isfinite(positions).all()
        or not np.allclose(np.linalg.norm(poses[:, 3:], axis=1), 1, 0.05)
    ):
        return False
    last_joint = franka().last_joint_poses(positions[rows, :7])
    usual, turned = (
        fit_tool(last_joint, to_matrices(poses[rows][:, order])) for order in (range(7), [0, 1, 2, 4, 5, 6, 3])
    )
    return turned.plausible and not usual.plausible
