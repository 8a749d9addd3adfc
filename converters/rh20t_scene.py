"""Read one scene of RH20T. Its logs are pickled dicts by camera serial, stamped in epoch milliseconds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fr3ds import names
from fr3ds.arrays import Array
from fr3ds.converters.safe_pickle import load_npy
from fr3ds.dataset.video_index import count_frames, decode_frames, video_frames
from fr3ds.episode import Camera, ImageFormat, LeftOut, Window
from fr3ds.errors import DataError, reading
from fr3ds.log import Footage, Log, Sheet, Stream
from fr3ds.mapping.rig import Rig
from fr3ds.signals.clock import typical_rate

CREDIT = (
    "RH20T: Fang et al., A Comprehensive Robotic Dataset for Learning Diverse Skills in One-Shot "
    "(https://rh20t.github.io). Faces may appear in its videos."
)
GRIPPER = "gripper.width"
HIGH_RATE, LOW_RATE_UP_TO = 100, 30  # Hz
MAX_VALUE = 1e5
CAMERA_GAP_S = 1.0  # logs at the cameras' rate come in bursts
CALIBRATED_WIDTH = 1280
MISSING_FRAMES = 2  # by which a video may be shorter than its clock


class Config(NamedTuple):
    robot: str
    joints: int
    wrist_cameras: tuple[str, ...]
    has_sensor: bool = True


CONFIGS = {
    1: Config("flexiv", 7, ("043322070878",)),
    2: Config("flexiv", 7, ("104422070042",)),
    3: Config("ur5", 6, ("045322071843",)),
    4: Config("ur5", 6, ("045322071843",)),
    5: Config("franka", 7, ("104422070042", "135122079702"), has_sensor=False),
    6: Config("kuka", 7, ("135122075425", "135122070361")),
    7: Config("kuka", 7, ("135122075425", "135122070361")),
}


class Video(NamedTuple):
    path: str
    format: ImageFormat


@dataclass(frozen=True, slots=True)
class Scene:
    folders: tuple[Path, ...]  # the first that has a file wins
    config: int
    task: str | None
    metadata: Mapping[str, Any]
    licence: str
    videos: Mapping[str, Video]
    calibrations: tuple[Path, ...]
    velocity_block: int | None  # counted after the angles
    rig: Rig
    needs_high_rate: bool  # the wrench's 100 Hz log must be whole
    fix_kuka_orientation: bool


def read_scene(scene: Scene) -> Log:
    config, finish, path = CONFIGS[scene.config], scene.metadata["finish_time"], scene.folders[0]
    force, note = _force_and_pose(scene)
    notes = [note] if note else []
    if scene.task is None:
        notes.append("a task is named by its number, as no task_description.json among the sources has its text")
    if config.robot == "kuka" and not scene.fix_kuka_orientation:
        notes.append("the KUKA's orientation is as stored, which one audit doubts: see --fix-kuka-orientation")
    return Log(
        path.absolute(),
        [_joint_sheet(scene), _gripper_sheet(scene), force],
        scene.rig,
        {name: partial(_footage, scene, name) for name in scene.videos},
        task=scene.task or f"RH20T task {int(path.name[5:9])}",
        robot=config.robot,
        end=finish / 1000 if isinstance(finish, int | float) and finish > 0 else None,
        declared={"licence": scene.licence, "credit": CREDIT},
        provenance={"licence": scene.licence, "rating": scene.metadata["rating"]},
        notes=notes,
        left_out=[LeftOut("audio and tactile data", "LeRobot has no feature for them")],
    )


def velocity_block(folders: Sequence[Path], config: int) -> list[int | None]:
    """[the block that is the angles' derivative, or None]; [] if the arm moves too little to tell."""
    times, blocks = _joint_blocks(folders, config)
    return _vote(times, blocks)


def _vote(times: Array, blocks: list[Array]) -> list[int | None]:
    # Over steps of a few samples, since those of different cameras lie very close.
    marks = np.unique(np.searchsorted(times, np.arange(times[0], times[-1], 0.3)))
    moves = np.diff(blocks[0][marks], axis=0)
    if np.abs(moves).sum() < 0.2:
        return []
    for number, block in enumerate(blocks[1:], start=1):
        travelled = np.cumsum(
            np.vstack([0 * block[:1], (block[1:] + block[:-1]) / 2 * np.diff(times)[:, None]]), axis=0
        )
        if np.square(np.diff(travelled[marks], axis=0) - moves).sum() < 0.25 * np.square(moves).sum():
            return [number]
    return [None]


def find_file(folders: Sequence[Path], name: str) -> Path:
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    raise DataError(f"it has no {name}; add the root that holds it, such as the patch, to the sources")


def _log(folders: Sequence[Path], name: str) -> Any:
    return load_npy(find_file(folders, f"transformed/{name}.npy"))


def _merged(name: str, samples: Iterable[tuple[Any, Any]], width: int | None = None) -> tuple[Array, Array]:
    """Milliseconds with their rows -> increasing (N,) seconds and (N, C) values."""
    with reading(f"{name}.npy"):
        by_time = dict(samples)
        if len(by_time) < 2 or any(row is None for row in by_time.values()):
            raise DataError(f"{name}.npy is empty, or has samples without values")
        stamps = sorted(by_time)
        values = np.array([by_time[stamp] for stamp in stamps], np.float64).reshape(len(stamps), -1)
    if width is not None and values.shape[1] != width:
        raise DataError(f"{name}.npy has rows of {values.shape[1]} values, not {width}")
    if not np.abs(values).max() <= MAX_VALUE:
        raise DataError(f"{name}.npy holds values above {MAX_VALUE:g}, or NaN")
    return np.array(stamps, np.float64) / 1000, values


def _joint_blocks(folders: Sequence[Path], config: int) -> tuple[Array, list[Array]]:
    """The angles, then each further block of as many columns."""
    log, joints = _log(folders, "joint"), CONFIGS[config].joints
    times, values = _merged("joint", (sample for by_time in log.values() for sample in by_time.items()))
    if values.shape[1] % joints:
        raise DataError(f"joint.npy has rows of {values.shape[1]} values, which is no multiple of {joints} joints")
    return times, np.hsplit(values, values.shape[1] // joints)


def _stream(path: str, values: Array, **facts: Any) -> Stream:
    return Stream(path, lambda: values, values.shape[1], **facts)


def _joint_sheet(scene: Scene) -> Sheet:
    times, blocks = _joint_blocks(scene.folders, scene.config)
    joints = blocks[0].shape[1]
    if scene.velocity_block is not None and _vote(times, blocks) not in ([], [scene.velocity_block]):
        raise DataError("its joint velocities do not match its angles, unlike the first scenes'")
    streams = [_stream("joint", blocks[0])]
    for number, block in enumerate(blocks[1:], start=1):
        if number == scene.velocity_block:
            streams.append(_stream("joint_velocity", block))
        else:
            streams.append(_stream(f"joint_block{number + 1}", block, names=names.joint_names(joints, "value")))
    return Sheet("joint.npy", streams, times=times, least_gap=CAMERA_GAP_S)


def _gripper_sheet(scene: Scene) -> Sheet:
    samples = (
        (stamp, (row["gripper_info"][0], row["gripper_command"][0]))
        for by_time in _log(scene.folders, "gripper").values()
        for stamp, row in by_time.items()
    )
    times, widths = _merged("gripper", samples, 2)
    streams = [
        _stream(path, widths[:, [column]] / 1000, names=(GRIPPER,), units=("m",))
        for column, path in enumerate(("gripper_info", "gripper_command"))
    ]
    return Sheet("gripper.npy", streams, times=times, least_gap=CAMERA_GAP_S)


def _field(name: str, logs: Iterable[Any], field: str, width: int) -> tuple[Array, Array]:
    return _merged(name, ((row["timestamp"], row[field]) for rows in logs for row in rows), width)


def _force_and_pose(scene: Scene) -> tuple[Sheet, str | None]:
    """In the base frame, from the 100 Hz log where it is whole. Also returns what is to be said of the wrench."""
    config = CONFIGS[scene.config]
    note: str | None = "the wrench is the robot's own estimate, at the cameras' rate"
    if config.has_sensor:
        try:
            rows = [_log(scene.folders, "high_freq_data").get("base") or []]
            (times, wrench), (_, tcp) = (_field("high_freq_data", rows, *f) for f in (("zeroed", 6), ("tcp", 7)))
            if typical_rate(times) < HIGH_RATE / 2:
                raise DataError("high_freq_data.npy has far too few samples")
            return _force_sheet(scene, "high_freq_data.npy", times, wrench, tcp), None
        except DataError:
            if scene.needs_high_rate:
                raise
        note = "the wrench is from the log at the cameras' rate, as the 100 Hz log is missing or broken"
    poses = list(_log(scene.folders, "tcp_base").values())
    times, tcp = _field("tcp_base", poses, "tcp", 7)
    if not config.has_sensor:
        return _force_sheet(scene, "tcp_base.npy", times, _field("tcp_base", poses, "robot_ft", 6)[1], tcp), note
    own_times, wrench = _field("force_torque_base", _log(scene.folders, "force_torque_base").values(), "zeroed", 6)
    _, with_pose, with_wrench = np.intersect1d(times, own_times, return_indices=True)
    return _force_sheet(scene, "tcp_base.npy", times[with_pose], wrench[with_wrench], tcp[with_pose]), note


def _force_sheet(scene: Scene, name: str, times: Array, wrench: Array, tcp: Array) -> Sheet:
    """`tcp` is (N, 7) x y z qw qx qy qz."""
    audited = scene.fix_kuka_orientation and CONFIGS[scene.config].robot == "kuka"
    pose = tcp[:, [0, 1, 2, 6, 5, 4, 3] if audited else [0, 1, 2, 4, 5, 6, 3]]
    if (np.abs(np.linalg.norm(pose[:, 3:], axis=1) - 1) > 0.05).any():
        raise DataError(f"{name} holds quaternions that are not of unit length")
    streams = [_stream("tcp", pose), _stream("force_torque", wrench)]
    return Sheet(name, streams, times=times, least_gap=CAMERA_GAP_S if name.startswith("tcp") else 0)


def _footage(scene: Scene, camera: str) -> Footage:
    path, image_format = Path(scene.videos[camera].path), scene.videos[camera].format
    name = f"the camera {camera}"
    camera_folder = next(parent.name for parent in path.parents if parent.name.startswith("cam_"))
    own_clock = path.with_name("timestamps.npy")
    clock = load_npy(own_clock if own_clock.is_file() else find_file(scene.folders, f"{camera_folder}/timestamps.npy"))
    with reading(f"the timestamps of {name}"):
        stamps = np.array(clock[path.stem] if isinstance(clock, dict) else clock, np.float64).ravel()
    frames = count_frames(path)
    if abs(len(stamps) - frames) > MISSING_FRAMES or not (np.diff(stamps) >= 0).all():
        raise DataError(f"the timestamps of {name} are out of order, or not one for each frame of its video")
    times, numbers = np.unique(stamps[:frames] / 1000, return_index=True)
    decode = partial(video_frames, path, size=(image_format.height, image_format.width))
    images = Camera(image_format, partial(_read_video, path, image_format), numbers, decode=decode)
    return Footage(images, times, CAMERA_GAP_S, _calibration(scene, camera))


def _read_video(path: Path, expected: ImageFormat, frames: Array, window: Window) -> Iterator[Array]:
    """Depth is full-range grey at double height: the low byte of the millimetres above the high one."""
    height, width = expected.height, expected.width
    if not expected.depth:
        yield from decode_frames(path, None, frames, window, (height, width))
        return
    for frame in video_frames(path, frames, (2 * height, width)):
        plane = frame.planes[0]
        grey = np.frombuffer(plane, np.uint8, 2 * height * plane.line_size).reshape(2, height, -1)  # type: ignore[call-overload]
        yield window.cut(grey[1]).astype(np.uint16) << 8 | window.cut(grey[0])


def _calibration(scene: Scene, camera: str) -> dict[str, Any] | None:
    """Intrinsics for the released size, and the marker's pose in the camera's frame, where they are known."""
    folders = (root / str(scene.metadata["calib"]) for root in scene.calibrations)
    if (folder := next((folder for folder in folders if folder.is_dir()), None)) is None:
        return None
    serial, entry = camera.split("_")[1], {}
    with reading(f"the calibration {folder}"):
        intrinsics, extrinsics = (_calibration_file(folder, name).get(serial) for name in ("intrinsics", "extrinsics"))
        if intrinsics is not None:
            scale = scene.videos[camera].format.width / CALIBRATED_WIDTH
            entry["intrinsics"] = (np.array(intrinsics, float)[:3, :3] * [[scale], [scale], [1]]).tolist()
        if extrinsics is not None and extrinsics[0] is not None:
            entry["marker_to_camera"] = np.array(extrinsics[0], float).reshape(4, 4).tolist()
    return entry if all(np.isfinite(matrix).all() for matrix in entry.values()) else None


@lru_cache(maxsize=2)
def _calibration_file(folder: Path, name: str) -> Any:
    return load_npy(folder / f"{name}.npy") if (folder / f"{name}.npy").is_file() else {}
