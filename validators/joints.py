"""Each arm's joints against their unit and the robot's limits. These checks belong to the motion family."""

import numpy as np

from fr3ds.dataset.schema import robot_of
from fr3ds.kinematics.franka import JOINT_COUNT, limits_of
from fr3ds.names import STATE
from fr3ds.schema.groups import Group
from fr3ds.validators.findings import DROP, Check
from fr3ds.validators.scan import Scan
from fr3ds.validators.series import Series
from fr3ds.wording import count

JOINT_LIMITS = Check(
    "joint-limits",
    "warning",
    "A joint of an FR3 or Panda lies outside the robot's range.",
    "Check the unit, the order of the joints and robot_type.",
)
JOINT_SPEED = Check("joint-speed", "warning", "A joint of an FR3 or Panda moves faster than the robot can.", DROP)
JOINT_UNITS = Check(
    "joint-units",
    "error",
    "An arm's joints are in radians in some episodes and in degrees in others, as after a merge.",
    "Convert the logs again in one unit. Until then, `fr3ds convert DATASET -o FIXED --drop-episodes ...` removes these.",
)
JOINT_DEGREES = Check(
    "joint-degrees",
    "warning",
    "The joints of an FR3 or Panda are in degrees, where libfranka and the robot's other tools expect radians.",
    "Convert the logs again in radians, or convert the policy's input and output where it is deployed.",
)
CHECKS = (JOINT_LIMITS, JOINT_SPEED, JOINT_UNITS, JOINT_DEGREES)
OF_A_FRANKA = (JOINT_LIMITS, JOINT_SPEED, JOINT_DEGREES)

RADIANS_PER = {"rad": 1.0, "deg": np.pi / 180}
LIMIT_SLACK_RAD = 0.02
MAX_RADIANS = 2.1 * np.pi
UNIT_GAP = 10  # between the episodes in either unit, of the factor of 57 that a degree is


def run(scan: Scan) -> None:
    limits, arms = limits_of(robot_of(scan.dataset)), [group for group in scan.body if group.is_arm]
    if not arms:
        scan.findings.skip("the state has no readable joints of an arm", *CHECKS)
    for arm in arms:
        series = scan.series(arm.feature)
        assert series is not None
        if _check_units(scan, arm, series):
            scan.findings.skip("the joints are not all in one unit", *OF_A_FRANKA)
        elif limits is None:
            scan.findings.skip("fr3ds knows the limits of the FR3 and the Panda only", *OF_A_FRANKA)
        elif reason := _not_a_franka(scan, arm):
            scan.findings.skip(f"{reason}; --rig can state it", *OF_A_FRANKA)
        else:
            if arm.unit == "deg":
                message = f"{arm.name} in {arm.feature} is in degrees, but a Franka's tools expect radians"
                scan.findings.add(JOINT_DEGREES, message)
            _check_limits(scan, arm, series, limits)


def _not_a_franka(scan: Scan, arm: Group) -> str | None:
    # Seven unnamed columns of the state are as often a pose and a gripper.
    is_described = scan.stated or arm.feature not in (STATE, "state") or scan.info.features[arm.feature].names
    if len(arm.columns) != JOINT_COUNT or not is_described:
        return f"the state does not name {JOINT_COUNT} joints of {arm.name}"
    return None if arm.unit in RADIANS_PER else f"the unit of {arm.name} is not known to be rad or deg"


def _check_units(scan: Scan, arm: Group, series: Series) -> bool:
    """Report, and return True, if the episodes fall into two sets that lie about 57 times apart."""
    peaks = np.array([np.maximum(-low, high) for low, high in map(series.extremes, series.columns(arm))], np.float64)
    peaks = np.sort(peaks, axis=0)[
        max(0, len(peaks) - 2)
    ]  # (E,) of the second joint, so that one wild joint is no unit
    small, large = (peaks > 0) & (peaks <= MAX_RADIANS), peaks > MAX_RADIANS
    if not (small.any() and large.any()):
        return False
    ratio = np.median(peaks[large]) / np.median(peaks[small])
    if not (0.4 < np.radians(ratio) < 2.5 and peaks[large].min() > UNIT_GAP * peaks[small].max()):
        return False
    message = (
        f"{arm.name} in {arm.feature} reaches {np.median(peaks[small]):.3g} in {count(small.sum(), 'episode')} "
        f"but {np.median(peaks[large]):.3g} in {large.sum():,}: radians and degrees"
    )
    fewer = large if large.sum() <= small.sum() else small
    scan.findings.add(JOINT_UNITS, message, episodes=series.episodes[fewer].tolist(), value=ratio)
    return True


def _check_limits(scan: Scan, arm: Group, series: Series, limits: tuple[tuple[float, float, float], ...]) -> None:
    feature, unit = scan.info.features[arm.feature], str(arm.unit)
    for column, values, in_radians in zip(arm.columns, series.columns(arm), limits, strict=True):
        low, high, fastest, slack = (limit / RADIANS_PER[unit] for limit in (*in_radians, LIMIT_SLACK_RAD))
        name = feature.column_name(column) if feature.names else f"{arm.feature} column {column}"
        if (outside := (values < low - slack) | (values > high + slack)).any():
            value = values[outside.argmax()]
            message = f"{name} is {value:.3g}, outside {low:.3g} to {high:.3g} {unit}"
            scan.findings.add(JOINT_LIMITS, message, subject=arm.name, frames=series.frames(outside), value=value)
        speeds = np.abs(np.roll(values, -1) - values) * np.roll(series.has_previous, -1) * scan.info.fps
        if (fast := speeds > 1.1 * fastest).any():
            message = f"{name} moves at {speeds.max():.3g} {unit}/s, where the robot's limit is {fastest:.4g}"
            scan.findings.add(JOINT_SPEED, message, subject=arm.name, frames=series.frames(fast), value=speeds.max())
