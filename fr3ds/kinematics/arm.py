"""Serial arms in pinocchio: the Franka from its DH table, or any URDF."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pinocchio as pin

from fr3ds.arrays import Array
from fr3ds.errors import UsageError
from fr3ds.kinematics.franka import DH_ROWS, FLANGE_OFFSET, HAND_OFFSET, HAND_TURN
from fr3ds.schema.vocabulary import is_gripper, side_of, words
from fr3ds.wording import some


@dataclass(frozen=True)
class Arm:
    """A chain of joints, and the tool to assume where no pose was logged."""

    name: str
    model: Any
    joint_ids: tuple[int, ...]
    tool: Array  # (4, 4) in the last joint's frame

    @property
    def joint_names(self) -> list[str]:
        return [self.model.names[joint] for joint in self.joint_ids]

    def last_joint_poses(self, joints: Array) -> Array:
        """(T, n) joint positions in rad (m if prismatic) -> (T, 4, 4) in the base frame."""
        configurations = np.tile(pin.neutral(self.model), (len(joints), 1))
        for joint_id, position in zip(self.joint_ids, joints.T.astype(np.float64), strict=True):
            joint = self.model.joints[joint_id]
            # Pinocchio stores a joint without limits as its cosine and sine.
            entries = [position] if joint.nq == 1 else [np.cos(position), np.sin(position)]
            configurations[:, joint.idx_q : joint.idx_q + joint.nq] = np.column_stack(entries)
        data = self.model.createData()
        last = data.oMi[self.joint_ids[-1]]  # a live view
        poses = np.empty((len(joints), 4, 4))
        for tick, configuration in enumerate(configurations):
            pin.forwardKinematics(self.model, data, configuration)
            poses[tick] = last.homogeneous
        return poses


@cache
def franka() -> Arm:
    """The FR3 or Panda, with the Franka Hand."""
    model = pin.Model()
    parent = 0
    for number, (a, d, alpha) in enumerate(DH_ROWS, start=1):
        twist = pin.utils.rotate("x", np.radians(alpha))
        placement = pin.SE3(twist, twist @ np.array([a, 0.0, d]))
        parent = model.addJoint(parent, pin.JointModelRZ(), placement, f"joint{number}")
    hand = pin.SE3(pin.utils.rotate("z", np.radians(HAND_TURN)), np.array([0, 0, FLANGE_OFFSET + HAND_OFFSET]))
    return Arm("franka", model, tuple(range(1, parent + 1)), hand.homogeneous)


def from_urdf(path: Path, joint_count: int, link: str | None = None, side: str = "") -> Arm:
    """The chain that carries `link`; else the longest up to its gripper, on this `side` if the URDF has two."""
    try:
        model = pin.buildModelFromUrdf(str(path))
    except ValueError as error:
        raise UsageError(f"{path} is not a URDF. Expand a .xacro file with `xacro` first.") from error
    links = {frame.name: frame for frame in model.frames if frame.type == pin.FrameType.BODY}
    if link is not None and link not in links:
        raise UsageError(f"{path} has no link {link!r}. Choose from: {', '.join(links)}.")
    chains = [list(support)[1:] for support in model.supports]
    sided = [chain for chain in chains if side and chain and side_of(words(model.names[chain[-1]])) == side]
    chain = chains[links[link].parentJoint] if link else max(sided or chains, key=len)
    while not link and chain and (is_gripper(model.names[chain[-1]]) or "knuckle" in model.names[chain[-1]]):
        chain = chain[:-1]
    if sided and len(chain) > joint_count:  # a waist that carries both arms stays at rest
        chain = [joint for joint in chain if side_of(words(model.names[joint])) == side]
    if len(chain) != joint_count or any(model.joints[joint].nv != 1 for joint in chain):
        raise UsageError(
            f"{path} has an arm of {len(chain)} joints ({some((model.names[j] for j in chain), 8)}) "
            f"but the logs have {joint_count}. Give this robot's URDF, or its tool link with --ee-link."
        )
    if link is None:
        carried = [name for name, frame in links.items() if frame.parentJoint == chain[-1]]
        tools = [name for name in carried if re.search(r"tcp|tool|(^|_)ee(f|_|$)", name, re.IGNORECASE)]
        link = (tools or carried)[-1]
    return Arm(f"{model.name}:{link}", model, tuple(chain), links[link].placement.homogeneous)
