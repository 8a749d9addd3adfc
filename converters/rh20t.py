"""RH20T (Fang et al.): find its scenes across several roots, and choose among them. No video is opened."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from fr3ds import names
from fr3ds.converters.rh20t_scene import CONFIGS, GRIPPER, Scene, Video, load_scene, velocity_block
from fr3ds.episode import DepthScale, ImageFormat
from fr3ds.errors import DataError, UsageError, reading, require_choice
from fr3ds.source import Converter, Listing, Outline, ReadOptions, file_stamp, listed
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


def recognises(options: ReadOptions, path: Path) -> bool:
    if path.name == "calib":
        return any(path.glob("*/intrinsics.npy"))
    return path.name == TASK_FILE or (SCENE.fullmatch(path.name) is not None and path.is_dir())


def list_episodes(options: ReadOptions, *paths: Path) -> Iterator[Listing]:
    """`paths` are scene folders, of which several may be parts of one scene, calib folders and the task list."""
    scenes: dict[str, list[Path]] = {}
    for path in sorted(paths, key=lambda path: "patch" not in "".join(path.parts[-3:]).lower()):
        if SCENE.fullmatch(path.name):
            scenes.setdefault(path.name, []).append(path)
    if options.licence is not None:
        require_choice("--licence", options.licence, LICENCES)
    config = _choose_config(list(scenes), options)
    roots = list(dict.fromkeys(folder.absolute().parent for folders in scenes.values() for folder in folders))
    calibrations = (*(path for path in paths if path.name == "calib"), *(root / "calib" for root in roots))
    near = (folder / TASK_FILE for root in roots for folder in (root, root.parent))
    tasks = _task_texts(next((p for p in (*paths, *near) if p.name == TASK_FILE and p.is_file()), None))
    velocity = _probe_velocity(
        [folders for name, folders in sorted(scenes.items()) if _config_of(name) == config], config
    )

    def outline(name: str, folders: list[Path], metadata: dict[str, Any], licence: str) -> Outline:
        videos = _videos(folders, config)
        scene = Scene(
            folders=tuple(folders),
            config=config,
            task=tasks.get(name[:9]),
            metadata={key: metadata.get(key) for key in ("rating", "finish_time", "calib")},
            licence=licence,
            videos=videos,
            calibrations=calibrations,
            velocity_block=velocity,
            options=options,
        )
        files = [scene.require(f"transformed/{file}.npy") for file in ("joint", "gripper")]
        return Outline(
            frames=TYPICAL_FRAMES,
            rate=DEFAULT_FPS,
            state_names=(*names.joint_names(CONFIGS[config].joints), GRIPPER),
            cameras={key: video.format for key, video in videos.items()},
            stamp=file_stamp(*files, *folders) + repr((scene.task, len(folders), velocity)),
            commanded="gripper",
            uneven=True,
            detail=scene,
        )

    for name, folders in sorted(scenes.items()):
        task, number, own_config, human = SCENE.fullmatch(name).groups()  # type: ignore[union-attr]
        licence = LICENCES[int(number) > 5]
        if human:
            yield Listing(folders[0], discarded="a human's demonstration, with no robot data")
        elif int(own_config) != config or (options.task_ids and int(task) not in options.task_ids):
            yield Listing(folders[0], discarded="not in --config or --task-ids")
        elif options.licence not in (None, licence):
            yield Listing(folders[0], discarded=f"licensed {licence}")
        else:
            try:
                metadata = _metadata(folders)
            except DataError as error:
                yield Listing(folders[0], problem=str(error))
                continue
            if reason := _rated_out(metadata.get("rating"), options.min_rating):
                yield Listing(folders[0], discarded=reason)
            else:
                yield listed(folders[0], "", partial(outline, name, folders, metadata, licence))


def _config_of(name: str) -> int | None:
    return None if "_human" in name else int(name.rpartition("_")[2])


def _choose_config(scenes: list[str], options: ReadOptions) -> int:
    found = Counter(config for name in scenes if (config := _config_of(name)) is not None)
    if not found:
        raise DataError("there is no scene of RH20T with robot data in the sources")
    choices = ", ".join(f"--config {config} ({count(number, 'scene')})" for config, number in sorted(found.items()))
    config = options.config if options.config is not None else next(iter(found)) if len(found) == 1 else None
    if config not in found or config not in CONFIGS:
        raise UsageError(
            f"A dataset holds one of RH20T's configurations 1 to 7, as their robots differ. Choose: {choices}."
        )
    if options.wrench_window and not CONFIGS[config].has_sensor:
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
    path = next((folder / "metadata.json" for folder in folders if (folder / "metadata.json").is_file()), None)
    if path is None:
        raise DataError("it has no metadata.json")
    with reading("metadata.json"):
        return dict(json.loads(path.read_bytes()))


def _rated_out(rating: object, least: int | None) -> str | None:
    if not isinstance(rating, int | float) or rating < 0:
        return "not rated, and --min-rating was given" if least is not None and least > 0 else None
    least = DEFAULT_MIN_RATING if least is None else least
    return f"rated below {least}; --min-rating 0 keeps it" if rating < least else None


def _videos(folders: list[Path], config: int) -> dict[str, Video]:
    """By feature key. A camera counts if its video is there and not empty."""
    videos: dict[str, Video] = {}
    for folder in folders:
        for camera in sorted(name for name in os.listdir(folder) if name.startswith("cam_")):  # noqa: PTH208
            serial = camera.removeprefix("cam_")
            name = f"{'wrist' if serial in CONFIGS[config].wrist_cameras else 'cam'}_{serial}"
            for kind, suffix, depth in (("color", "", None), ("depth", "_depth", DepthScale())):
                for template, size in RELEASES:
                    path = f"{folder}/{camera}/{template.format(kind=kind)}"  # text is a third of a Path's cost
                    with suppress(OSError):
                        if os.stat(path).st_size:  # noqa: PTH116
                            videos.setdefault(
                                names.IMAGE_PREFIX + name + suffix, Video(path, _image_format(*size, depth))
                            )
                            break
    return videos


CONVERTER = Converter(
    "rh20t",
    "RH20T's scene folders",
    recognises,
    list_episodes,
    load_scene,
    ("config", "task_ids", "min_rating", "licence", "wrench_window", "fix_kuka_orientation"),
    together=True,
    skips_bad=True,
)
