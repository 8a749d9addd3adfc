"""RH20T (Fang et al.): find its scenes across several roots, and choose among them. No video is opened."""

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from fr3ds import names
from fr3ds.converters.rh20t_scene import (
    CONFIGS,
    GRIPPER,
    LOW_RATE_UP_TO,
    Scene,
    Video,
    find_file,
    read_scene,
    velocity_block,
)
from fr3ds.dataset.read import Dataset
from fr3ds.episode import DepthScale, ImageFormat
from fr3ds.errors import DataError, UsageError, reading, require_choice
from fr3ds.mapping.cameras import camera_keys
from fr3ds.mapping.options import MappingOptions
from fr3ds.options import OptionGroup, Options, option
from fr3ds.pipeline.options import Output
from fr3ds.source import Listing, Outline, Reader, file_stamp
from fr3ds.steps.window import WindowOptions
from fr3ds.wording import count

SCENE = re.compile(r"task_(\d+)_user_\d+_scene_(\d+)_cfg_(\d+)(_human.*)?")
TASK_FILE = "task_description.json"
LICENCES = ("cc-by-sa-4.0", "cc-by-nc-4.0")  # of scenes 1 to 5, and of the others
DEFAULT_FPS, DEFAULT_MIN_RATING = 10, 2
TYPICAL_FRAMES = 400  # only a measure of the work: counting would read every scene
PROBED_SCENES = 5
# Where each release keeps a camera's videos, and their height and width.
RELEASES = (("{kind}.mp4", (360, 640)), ("{kind}/{kind}.mp4", (180, 320)))

_image_format = cache(ImageFormat)


@dataclass(frozen=True)
class Rh20tOptions(OptionGroup):
    config: int | None = option(None, "RH20T: the configuration, if the sources hold several.", "N")
    task_ids: Collection[int] | None = option(None, "RH20T: only these tasks: 1-5,12.", "LIST")
    min_rating: int | None = option(None, "RH20T: only scenes rated this or better. Default: 2.", "N")
    licence: str | None = option(None, "RH20T: only scenes under cc-by-sa-4.0, or cc-by-nc-4.0.", "ID")
    fix_kuka_orientation: bool = option(False, "RH20T: swap the KUKA's qx and qz, as one audit advises.")

    def __post_init__(self) -> None:
        if self.licence is not None:
            require_choice("--licence", self.licence.lower(), LICENCES)

    def for_append(self, dataset: Dataset) -> Self:
        fixed = dataset.declaration.get("reading", {}).get("fix_kuka_orientation")
        return replace(self, fix_kuka_orientation=self.fix_kuka_orientation or bool(fixed))

    def stored(self) -> dict[str, Any]:
        return {"fix_kuka_orientation": True} if self.fix_kuka_orientation else {}


def recognises(options: Options, path: Path) -> bool:
    if path.name == "calib":
        return any(path.glob("*/intrinsics.npy"))
    return path.name == TASK_FILE or (SCENE.fullmatch(path.name) is not None and path.is_dir())


def list_episodes(options: Options, *paths: Path) -> Iterator[Listing]:
    """`paths` are scene folders, of which several may be parts of one scene, calib folders and the task list."""
    scenes: dict[str, list[Path]] = {}
    for path in sorted(paths, key=lambda path: "patch" not in "".join(path.parts[-3:]).lower()):
        if SCENE.fullmatch(path.name):
            scenes.setdefault(path.name, []).append(path)
    own, rig, windowed = (
        options[Rh20tOptions],
        options[MappingOptions].over("rh20t"),
        options[WindowOptions].wrench_window,
    )
    config = _choose_config(list(scenes), own.config, windowed)
    needs_high_rate = windowed or (options[Output].fps or rig.fps or DEFAULT_FPS) > LOW_RATE_UP_TO
    roots = list(dict.fromkeys(folder.absolute().parent for folders in scenes.values() for folder in folders))
    calibrations = (*(path for path in paths if path.name == "calib"), *(root / "calib" for root in roots))
    near = (folder / TASK_FILE for root in roots for folder in (root, root.parent))
    tasks = _task_texts(next((p for p in (*paths, *near) if p.name == TASK_FILE and p.is_file()), None))
    velocity = _probe_velocity(
        [folders for name, folders in sorted(scenes.items()) if _config_of(name) == config], config
    )

    state_names = (*names.joint_names(CONFIGS[config].joints), GRIPPER)

    def outline(scene: Scene) -> Outline:
        cameras = {key: scene.videos[name].format for name, key in camera_keys(scene.videos, rig).items()}
        return Outline(TYPICAL_FRAMES, rig.fps or DEFAULT_FPS, state_names, cameras, "gripper", uneven=True)

    def stamp(scene: Scene) -> str:
        files = [find_file(scene.folders, f"transformed/{file}.npy") for file in ("joint", "gripper")]
        return file_stamp(*files, *scene.folders) + repr((scene.task, velocity, needs_high_rate))

    for name, folders in sorted(scenes.items()):
        try:
            reason = _filtered_out(name, config, own)
            metadata = {} if reason else _metadata(folders)
            if reason := reason or _rated_out(metadata.get("rating"), own.min_rating):
                yield Listing(folders[0], discarded=reason)
                continue
            with reading("the scene"):
                videos = _videos(folders, config)
        except DataError as error:
            yield Listing(folders[0], problem=str(error))
            continue
        scene = Scene(
            folders=tuple(folders),
            config=config,
            task=tasks.get(name[:9]),
            metadata={key: metadata.get(key) for key in ("rating", "finish_time", "calib")},
            licence=_licence_of(name),
            videos=videos,
            calibrations=calibrations,
            velocity_block=velocity,
            rig=rig,
            needs_high_rate=needs_high_rate,
            fix_kuka_orientation=own.fix_kuka_orientation,
        )
        yield Listing(folders[0], "", partial(read_scene, scene), partial(outline, scene), partial(stamp, scene))


def _licence_of(name: str) -> str:
    return LICENCES[int(name.split("_")[5]) > 5]


def _filtered_out(name: str, config: int, options: Rh20tOptions) -> str | None:
    if _config_of(name) is None:
        return "a human's demonstration, with no robot data"
    if _config_of(name) != config or (options.task_ids and int(name.split("_")[1]) not in options.task_ids):
        return "not in --config or --task-ids"
    return f"licensed {_licence_of(name)}" if options.licence and options.licence.lower() != _licence_of(name) else None


def _config_of(name: str) -> int | None:
    return None if "_human" in name else int(name.rpartition("_")[2])


def _choose_config(scenes: list[str], wanted: int | None, windowed: bool) -> int:
    found = Counter(config for name in scenes if (config := _config_of(name)) is not None)
    if not found:
        raise DataError("there is no scene of RH20T with robot data in the sources")
    choices = ", ".join(f"--config {config} ({count(number, 'scene')})" for config, number in sorted(found.items()))
    config = wanted if wanted is not None else next(iter(found)) if len(found) == 1 else None
    if config not in found or config not in CONFIGS:
        raise UsageError(
            f"A dataset holds one of RH20T's configurations 1 to 7, as their robots differ. Choose: {choices}."
        )
    if windowed and not CONFIGS[config].has_sensor:
        raise UsageError(f"Configuration {config} has no 100 Hz wrench. Leave out --wrench-window.")
    return config


def _task_texts(path: Path | None) -> dict[str, str]:
    if path is None:
        return {}
    with reading(str(path)):
        texts = {task: entry["task_description_english"] for task, entry in json.loads(path.read_bytes()).items()}
        return {task: text.strip() for task, text in texts.items() if text.strip(" ?")}


def _probe_velocity(scenes: list[list[Path]], config: int) -> int | None:
    """The block of joint columns that is the velocity in the first scenes, so that all scenes name it alike."""
    votes: list[int | None] = []
    for folders in scenes[: 4 * PROBED_SCENES]:
        with suppress(DataError):
            votes += velocity_block(folders, config) if len(votes) < PROBED_SCENES else []
    return Counter(votes).most_common(1)[0][0] if votes else None


def _metadata(folders: list[Path]) -> dict[str, Any]:
    path = find_file(folders, "metadata.json")
    with reading("metadata.json"):
        return dict(json.loads(path.read_bytes()))


def _rated_out(rating: object, least: int | None) -> str | None:
    if not isinstance(rating, int | float) or rating < 0:
        return "not rated, and --min-rating was given" if least is not None and least > 0 else None
    least = DEFAULT_MIN_RATING if least is None else least
    return f"rated below {least}; --min-rating 0 keeps it" if rating < least else None


def _videos(folders: list[Path], config: int) -> dict[str, Video]:
    """By the camera's name. One counts if its video is there and not empty."""
    videos: dict[str, Video] = {}
    for folder in folders:
        for camera in sorted(name for name in os.listdir(folder) if name.startswith("cam_")):  # noqa: PTH208
            serial = camera.removeprefix("cam_")
            name = f"{'wrist' if serial in CONFIGS[config].wrist_cameras else 'cam'}_{serial}"
            for kind, suffix, depth in (("color", "", None), ("depth", "_depth", DepthScale())):
                if video := _video(f"{folder}/{camera}", kind, depth):
                    videos.setdefault(name + suffix, video)
    return videos


def _video(camera: str, kind: str, depth: DepthScale | None) -> Video | None:
    """Paths are text here, which costs a third of a Path."""
    for template, size in RELEASES:
        path = f"{camera}/{template.format(kind=kind)}"
        with suppress(OSError):
            if os.stat(path).st_size:  # noqa: PTH116
                return Video(path, _image_format(*size, depth))
    return None


READER = Reader(
    "rh20t", "RH20T's scene folders", recognises, list_episodes, Rh20tOptions, together=True, skips_bad=True
)
