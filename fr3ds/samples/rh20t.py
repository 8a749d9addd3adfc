"""Synthetic scenes in RH20T's layout, with its quirks: uneven cameras, unsorted logs, flipping quaternions."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np

from fr3ds.arrays import Array
from fr3ds.samples.images import card, depth_card

START_MS = 1_630_000_000_000
CALIBRATION = 1_629_000_000_000
SERIALS = ("036422060215", "750612070851")
INTRINSICS = np.array([[900.0, 0, 640, 0], [0, 910, 360, 0], [0, 0, 1, 0]])  # at 1280x720
ROW_BLOCKS = {1: 2, 2: 2, 3: 1, 4: 1, 5: 2, 6: 3, 7: 3}


def joints_at(seconds: Array, count: int) -> Array:
    """(N,) -> (N, count) rad."""
    return np.array([0, 0.3, 0, -1.8, 0, 1.9, 0.5])[:count] + 0.4 * np.sin(
        seconds[:, None] * (0.6 + 0.1 * np.arange(count))
    )


def wrench_at(seconds: Array) -> Array:
    """(N,) -> (N, 6): a slow swell and a 20 Hz tone."""
    return np.outer(4 * np.sin(seconds) + np.sin(40 * np.pi * seconds), [1, -1, 2, 0.1, 0.2, -0.1])


def turn_at(seconds: Array) -> Array:
    """(N,) -> (N, 4) qw qx qy qz: a steady turn about one tilted axis."""
    return np.column_stack([np.cos(0.3 * seconds), np.outer(np.sin(0.3 * seconds), [0.8, 0.6, 0])])


def write_scene(
    root: Path,
    *,
    task: int = 1,
    scene: int = 1,
    config: int = 1,
    seconds: float = 4,
    serials: Sequence[str] = SERIALS,
    small: bool = False,
    depth: bool = False,
    rating: int = 7,
    footage: Callable[[int], Array] | None = None,
) -> Path:
    """`small` is the 320x180 release. Images are `footage` of the frame's number, or else cards."""
    folder = root / f"task_{task:04d}_user_0001_scene_{scene:04d}_cfg_{config:04d}"
    random, count = np.random.default_rng([task, scene]), 6 if config in (3, 4) else 7
    height, width = (180, 320) if small else (360, 640)
    logs: dict[str, dict[str, Any]] = {name: {} for name in ("joint", "gripper", "tcp_base", "force_torque_base")}
    for serial in serials:
        steps = np.cumsum(random.integers(70, 150, round(seconds * 15)))
        stamps = (START_MS + np.concatenate([[0], steps[steps < seconds * 1000]])).tolist()
        times = (np.array(stamps) - START_MS) / 1000
        angles = joints_at(times, count) + 0.01 * (task + scene / 10)
        blocks = [angles, (joints_at(times + 1e-4, count) - joints_at(times, count)) / 1e-4, 5 * np.cos(angles)]
        logs["joint"][serial] = dict(zip(stamps, np.hstack(blocks[: ROW_BLOCKS[config]]), strict=True))
        logs["gripper"][serial] = {
            stamp: {"gripper_command": [80 * (t < 2), 0, 0], "gripper_info": [np.interp(t, [2, 3], [80, 30]), 0, 0]}
            for stamp, t in zip(stamps, times, strict=True)
        }
        logs["tcp_base"][serial] = logs["force_torque_base"][serial] = _rows(stamps, random)
        for kind in ("color", "depth")[: 1 + depth]:
            camera = folder / f"cam_{serial}" / (kind if small else "")
            _save(camera / "timestamps.npy", np.array(stamps) if small else {"color": stamps, "depth": stamps})
            maps = (depth_card(n, height, width) for n in range(len(stamps)))
            images = (footage(n) if footage else card(n, height, width) for n in range(len(stamps)))
            halves = (np.vstack([m & 255, m >> 8]).astype(np.uint8) for m in maps)
            _film(camera / f"{kind}.mp4", images if kind == "color" else halves)
    if config != 5:
        logs["high_freq_data"] = {"base": _rows(list(range(START_MS, START_MS + round(seconds * 1000), 10)), random)}
    for name, log in logs.items():
        _save(folder / "transformed" / f"{name}.npy", log)
    metadata = {"rating": rating, "finish_time": START_MS + round(seconds * 1000) - 500, "calib": CALIBRATION}
    (folder / "metadata.json").write_text(json.dumps(metadata))
    _save(root / f"calib/{CALIBRATION}/intrinsics.npy", dict.fromkeys(SERIALS, INTRINSICS))
    _save(root / f"calib/{CALIBRATION}/extrinsics.npy", {SERIALS[0]: [np.eye(4)], SERIALS[1]: None})
    return folder


def _rows(stamps: list[int], random: np.random.Generator) -> list[dict[str, Any]]:
    times = (np.array(stamps) - START_MS) / 1000
    poses = np.hstack([0.3 + joints_at(times, 3) / 4, turn_at(times) * random.choice([-1, 1], (len(times), 1))])
    rows = [
        {"timestamp": stamp, "tcp": pose, "zeroed": wrench, "raw": wrench + 5, "robot_ft": wrench}
        for stamp, pose, wrench in zip(stamps, poses, wrench_at(times), strict=True)
    ]
    return [rows[number] for number in random.permutation(len(rows))]


def _save(path: Path, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, content, allow_pickle=True)


def _film(path: Path, images: Iterable[Array]) -> None:
    """At 25 fps, which is as wrong as the real files' rate. Grey images are kept losslessly."""
    with av.open(str(path), "w") as video:
        stream: Any = None
        for image in images:
            grey = image.ndim == 2
            if stream is None:
                stream = video.add_stream("libx264", 25, options={"preset": "ultrafast", "crf": "0" if grey else "20"})
                stream.codec_context.height, stream.codec_context.width = image.shape[:2]
                stream.codec_context.pix_fmt = "gray" if grey else "yuv420p"
            video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray" if grey else "rgb24")))
        video.mux(stream.encode())
