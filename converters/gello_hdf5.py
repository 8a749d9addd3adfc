"""The FR3 collector's HDF5 files, in the task and scene layouts, and LIBERO's and robomimic's."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import h5py
import numpy as np

from fr3ds import names
from fr3ds.converters.hdf5_frames import read_frames, require_written
from fr3ds.episode import (
    Array,
    Camera,
    DepthScale,
    Episode,
    Framing,
    ImageFormat,
    LeftOut,
    Signal,
    check_length,
    command_like,
    one_task,
    require_finite,
)
from fr3ds.errors import DataError, reading
from fr3ds.signals.clock import typical_rate
from fr3ds.signals.resample import continuous_signs
from fr3ds.source import Converter, Listing, Outline, ReadOptions, file_stamp, listed
from fr3ds.wording import some

DEFAULT_FPS = 20
CAMERA_ROLES = {"agentview": "agent", "eye_in_hand": "wrist", "robot0_eye_in_hand": "wrist"}
DEFAULT_FRAMING = {"wrist": {"x": 31}}  # how the collector framed files that have no crop_params
MAX_COLUMNS = 64
# Our word for each entry of `obs`: the collector's and LIBERO's name, then robomimic's.
ENTRIES = {
    "joints": ("joint_states", "robot0_joint_pos"),
    "gripper": ("gripper_states", "robot0_gripper_qpos"),
    "command": ("commanded_joint_states",),
    "gripper_command": ("commanded_gripper_states",),
    "velocities": ("joint_velocities", "robot0_joint_vel"),
    "pose": ("ee_states",),
    "position": ("ee_pos", "robot0_eef_pos"),
    "rotvec": ("ee_ori",),
    "quaternion": ("robot0_eef_quat",),
    "time": ("timestamp",),
}


class _FileFacts(NamedTuple):
    """What a file says of all its episodes, read once."""

    scene: bool
    rate: float  # nominal
    task: str
    robot: str | None
    upside_down: bool


def recognises(options: ReadOptions, path: Path) -> bool:
    # The suffix counts too, so that a damaged log is reported and not passed over.
    return path.is_file() and (path.suffix.lower() in (".hdf5", ".h5") or h5py.is_hdf5(path))


def list_episodes(options: ReadOptions, path: Path) -> Iterator[Listing]:
    stamp = file_stamp(path)
    with _open(path) as file:
        scene = _is_scene(file)
        if not scene and not isinstance(file.get("data"), h5py.Group):
            raise DataError("this HDF5 file has neither a `data` group nor a `metadata` group with a scene_id")
        facts, parent = _file_facts(file, scene), "" if scene else "data/"
        numbered = (re.fullmatch(r"(?:demo|episode)_(\d+)", name) for name in file[parent or "/"])
        for _, member in sorted((int(match[1]), parent + match[0]) for match in numbered if match):
            status = _status(group) if scene and (group := file.get(member)) else ""
            listing = listed(path, member, partial(_outline, file, member, facts, stamp))
            yield listing if status in ("", "success", "failed") else replace(listing, discarded=f"marked {status}")


def load(path: Path, detail: tuple[str, float, _FileFacts], fps: float, wanted: Sequence[str]) -> list[Episode]:
    member, rate, facts = detail
    with _open(path) as file:
        group = file[member]
        entries, cameras = _entries(group), _cameras(group)
        frames = len(entries["joints"])
        for dataset in (*entries.values(), *(group["obs"][name] for name, _ in cameras.values())):
            if len(dataset) != frames:
                raise DataError(f"{dataset.name} has {len(dataset)} frames where the joints have {frames}")
        arrays = {word: _read(dataset, word) for word, dataset in entries.items()}
        used = {dataset.name.rpartition("/")[2] for dataset in entries.values()}
        unused = sorted(set(group["obs"]) - used - {name for name, _ in cameras.values()})
        framing = _framing(group) if cameras else {}
        episode = Episode(
            fps=rate,
            signals=_signals(arrays, entries, group),
            tasks=one_task(_task(group, facts), frames),
            cameras={
                key: Camera(
                    image_format,
                    partial(read_frames, path, f"{member}/obs/{name}"),
                    np.arange(frames),
                    framing.get(names.camera_name(key).removesuffix("_depth"), Framing()),
                )
                for key, (name, image_format) in cameras.items()
            },
            robot=facts.robot,
            left_out=tuple(LeftOut(f"obs/{name}", "not a known stream of this format") for name in unused),
        )
        if cameras and facts.upside_down:
            episode = episode.noting("images are upside down, as the simulator renders them")
    if "time" in arrays and np.abs(np.diff(arrays["time"][:, 0]) * episode.fps - 1).max(initial=0) > 0.9:
        episode = episode.noting("the recorder's clock skips or stalls; frames are kept as they are (see source_time)")
    return [episode]


def _open(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r")
    except BlockingIOError as error:
        raise DataError("another program has the file open; stop the collector first") from error
    except OSError as error:
        raise DataError(f"not a whole HDF5 file; copy it again if it was cut short ({error})") from error


def _is_scene(file: h5py.File) -> bool:
    return "metadata" in file and "scene_id" in file["metadata"].attrs


def _text(value: Any) -> str:
    return "" if value is None else (value.decode() if isinstance(value, bytes) else str(value)).strip()


def _status(group: h5py.Group) -> str:
    return _text(group.attrs.get("quality_status")).lower()


def _outline(file: h5py.File, member: str, facts: _FileFacts, stamp: str) -> Outline:
    group = file[member]
    entries = _entries(group)
    rate = _rate(facts.rate, entries)
    success = _status(group) or _text(group.attrs.get("success")).lower()
    outcome: Literal["success", "failed", "unknown"] = (
        "unknown" if not success else "success" if success in ("success", "true", "1", "1.0") else "failed"
    )
    gripper_commanded = "gripper_command" in entries or _has_gripper_action(entries)
    return Outline(
        frames=len(entries["joints"]),
        rate=rate,
        state_names=_state_names(entries),
        cameras={key: image_format for key, (_, image_format) in _cameras(group).items()},
        stamp=stamp,
        commanded="arm" if "command" in entries else "gripper" if gripper_commanded else "nothing",
        outcome=outcome,
        keep_if_failed=not facts.scene,
        detail=(member, rate, facts),
    )


def _entries(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """The numeric streams that the episode has, unread."""
    observations = group.get("obs", {})
    present = set(observations)
    entries = {word: observations[name] for word, known in ENTRIES.items() for name in known[::-1] if name in present}
    if "joints" not in entries:
        raise DataError(f"no obs/joint_states; obs holds {some(sorted(present), 8) or 'nothing'}")
    if "actions" in group:
        entries["actions"] = group["actions"]
    for dataset in entries.values():
        if dataset.ndim not in (1, 2) or not 0 < _width(dataset) <= MAX_COLUMNS:
            raise DataError(f"{dataset.name} has shape {dataset.shape}, not (frames, a few columns)")
        check_length(len(dataset))
    joints = _width(entries["joints"])
    widths = {"command": joints, "velocities": joints, "pose": 6, "position": 3, "rotvec": 3, "quaternion": 4}
    for word, width in (widths | {"gripper_command": 1, "time": 1}).items():
        if word in entries and _width(entries[word]) != width:
            raise DataError(f"{entries[word].name} has {_width(entries[word])} columns, not {width}")
    return entries


def _width(stream: Any) -> int:
    return int((*stream.shape, 1)[1])


def _read(dataset: h5py.Dataset, word: str) -> Array:
    require_written(dataset)
    return dataset[()].reshape(len(dataset), -1).astype(np.float64 if word == "time" else np.float32)


def _has_gripper_action(entries: dict[str, Any]) -> bool:
    """`actions` is a pose or the joints, and then perhaps the gripper."""
    return "actions" in entries and _width(entries["actions"]) == _arm_action_width(entries) + 1


def _arm_action_width(entries: dict[str, Any]) -> int:
    in_joint_space = _text(entries["actions"].parent.attrs.get("action_space")).startswith("joint")
    return _width(entries["joints"]) if in_joint_space else 6


def _state_names(entries: dict[str, Any]) -> tuple[str, ...]:
    fingers = _width(entries["gripper"]) if "gripper" in entries else 0
    gripper = (names.GRIPPER,) if fingers == 1 else tuple(f"finger{n + 1}.pos" for n in range(fingers))
    return names.joint_names(_width(entries["joints"])) + gripper


def _cameras(group: h5py.Group) -> dict[str, tuple[str, ImageFormat]]:
    """By feature key: the dataset's name in `obs`, and its format."""
    cameras = {}
    for name in group["obs"]:
        if match := re.fullmatch(r"(.+)_(rgb|image|depth)", name):
            dataset, depth = group["obs"][name], match[2] == "depth"
            key = names.IMAGE_PREFIX + CAMERA_ROLES.get(match[1], match[1]) + ("_depth" if depth else "")
            if depth and dataset.dtype.name == "uint16" and dataset.ndim > 2 and dataset.shape[3:] in ((), (1,)):
                cameras[key] = (name, ImageFormat(dataset.shape[1], dataset.shape[2], DepthScale()))
            elif not depth and dataset.dtype == np.uint8 and dataset.shape[3:] == (3,):
                cameras[key] = (name, ImageFormat(*dataset.shape[1:3]))
            elif not depth:
                raise DataError(f"obs/{name} is {dataset.dtype} {dataset.shape}, not uint8 (frames, H, W, 3)")
    return cameras


def _framing(group: h5py.Group) -> dict[str, Framing]:
    with reading("the attribute crop_params"):
        crops = json.loads(_text(group.attrs.get("crop_params")) or "null") or DEFAULT_FRAMING
        return {
            role: Framing(float(crop.get("zoom", 1)), round(crop.get("x", 0)), round(crop.get("y", 0)))
            for role, crop in crops.items()
        }


def _file_facts(file: h5py.File, scene: bool) -> _FileFacts:
    attributes = file["data"].attrs if "data" in file else {}
    environment, problem = (json.loads(_text(attributes.get(name)) or "{}") for name in ("env_args", "problem_info"))
    settings = environment.get("env_kwargs", {})
    robot = str(settings.get("robot") or "+".join(np.atleast_1d(settings.get("robots", [])))).lower()
    return _FileFacts(
        scene=scene,
        rate=float(settings.get("control_freq", DEFAULT_FPS)),
        task="".join(problem.get("language_instruction") or "").strip(),
        robot="fr3" if "fr3" in robot or scene else robot or None,
        upside_down=_text(attributes.get("macros_image_convention")) == "opengl",
    )


def _rate(nominal: float, entries: dict[str, h5py.Dataset]) -> float:
    if "time" not in entries or len(entries["time"]) < 3:
        return nominal
    times = _read(entries["time"], "time")[:, 0]
    if not np.isfinite(times).all() or np.median(np.diff(times)) <= 0:
        raise DataError("obs/timestamp does not increase")
    measured = typical_rate(np.unique(times))
    if not 0.5 < measured < 2000:
        raise DataError(f"obs/timestamp gives a rate of {measured:.3g} Hz; it must be in seconds")
    return nominal if abs(measured / nominal - 1) < 0.1 else round(measured)


def _task(group: h5py.Group, facts: _FileFacts) -> str:
    text = _text(group.attrs.get("instruction")) or facts.task
    return text[1:-1] if re.fullmatch(r'"[^"]*"', text) else text


def _signals(arrays: dict[str, Array], entries: dict[str, h5py.Dataset], group: h5py.Group) -> dict[str, Signal]:
    def joined(*words: str) -> Array:
        return np.hstack([arrays[word] for word in words if word in arrays])

    columns = _state_names(arrays)
    units = tuple("m" if "finger" in c else u for c, u in zip(columns, names.joint_units(columns), strict=True))
    state = Signal(joined("joints", "gripper"), columns, units)
    signals = {names.STATE: state}
    if "gripper_command" not in arrays and _has_gripper_action(entries):
        # Closed is 1 in both of the collector's codings, and open is 0 or -1.
        threshold = 0.5 if _text(group.attrs.get("gripper_action_convention")) == "01" else 0
        arrays["gripper_command"] = (arrays["actions"][:, -1:] > threshold).astype(np.float32)
    gripper = (names.GRIPPER,) if "gripper_command" in arrays else ()
    if gripper:
        signals[names.GRIPPER_COMMAND] = Signal(arrays["gripper_command"], gripper, names.joint_units(gripper), "held")
    joints = _width(arrays["joints"])
    if "command" in arrays:
        commanded = columns[:joints] + gripper
        template = replace(state, names=commanded, units=names.joint_units(commanded))
        signals[names.COMMAND] = command_like(template, joined("command", "gripper_command"))
    elif "actions" in arrays and _text(group.attrs.get("action_space")) != "joint_absolute":
        signals[names.SOURCE_ACTION] = Signal(arrays["actions"], sampling="held")  # a simulator's real input
    if (pose := _pose(arrays)) is not None:
        signals[names.EE_POSE] = Signal(pose.astype(np.float32), names.POSE_COLUMNS, names.POSE_UNITS, "pose", "base")
    if "velocities" in arrays:
        signals[names.VELOCITY] = Signal(arrays["velocities"], names.joint_names(joints, "vel"), ("rad/s",) * joints)
    if "time" in arrays:
        signals[names.SOURCE_TIME] = Signal(arrays["time"], units=("s",))
    return signals


def _pose(arrays: dict[str, Array]) -> Array | None:
    from fr3ds.kinematics.poses import pose_from_rotvec  # SciPy is slow to import, and listing needs none

    for word in ("pose", "rotvec"):
        require_finite(f"obs/{ENTRIES[word][0]}", arrays.get(word, np.empty(0)))
    if "pose" in arrays:
        return pose_from_rotvec(arrays["pose"])
    if {"position", "rotvec"} <= arrays.keys():
        return pose_from_rotvec(np.hstack([arrays["position"], arrays["rotvec"]]))
    if {"position", "quaternion"} <= arrays.keys():
        return np.hstack([arrays["position"], continuous_signs(arrays["quaternion"])])
    return None


CONVERTER = Converter("hdf5", "FR3 collector, LIBERO or robomimic HDF5", recognises, list_episodes, load)
