"""The dataset that `--append` adds to: the options that it fixes, and what it holds already."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from shlex import quote
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from fr3ds.dataset import layout
from fr3ds.dataset.cameras import open_camera
from fr3ds.dataset.data_file import DataFile
from fr3ds.dataset.holdings import Holdings, recorded_keys
from fr3ds.dataset.identity import declared_origins, fingerprint
from fr3ds.dataset.info import Feature
from fr3ds.dataset.motion import load_motion, motion_keys
from fr3ds.dataset.read import Dataset
from fr3ds.dataset.video_encode import ENCODERS
from fr3ds.dataset.write import Earlier
from fr3ds.episode import Array
from fr3ds.errors import DataError, UsageError, reading
from fr3ds.follower.parameters import FollowerChoice
from fr3ds.follower.saved import follower_from
from fr3ds.names import ACTION, ACTION_EE, COMMAND, camera_name
from fr3ds.pipeline.discover import Found
from fr3ds.pipeline.frames import sampled_histogram
from fr3ds.pipeline.inherited_rig import inherited_rig
from fr3ds.pipeline.ledger import Ledger
from fr3ds.pipeline.options import Options
from fr3ds.pipeline.part import Piece
from fr3ds.pipeline.plan import Recipe, unwanted
from fr3ds.signals.convention import study_action

SAMPLED_EPISODES = 40  # for the image statistics of a dataset that another tool wrote
REWRITTEN = (layout.INFO, layout.STATS, layout.TASKS, layout.DECLARATION, layout.HISTOGRAMS)


@lru_cache(maxsize=1)
def load_holdings(path: Path) -> Holdings:
    root, *fields = json.loads(path.read_text())
    return Holdings(Dataset(root), *fields)


class Existing:
    def __init__(self, root: Path) -> None:
        self.root, self._dataset = root, Dataset(root)
        self._info = info = self._dataset.info
        self._cameras = {key: feature.image_format for key, feature in info.features.items() if feature.visual}
        usual = info.raw["data_path"] == layout.DATA_PATH and info.raw.get("video_path") in (None, layout.VIDEO_PATH)
        if info.version != layout.VERSION or not usual or any(c.codec not in ENCODERS for c in self._cameras.values()):
            raise UsageError(
                f"--append needs a v3.0 dataset with the usual paths and H.264, AV1 or HEVC video. "
                f"`fr3ds convert {root} -o NEW` makes one."
            )

    @cached_property
    def origins(self) -> list[dict[str, Any]]:
        """Each episode's entry in meta/fr3ds.json."""
        lengths = [entry.length for entry in self._dataset.entries]
        declared = declared_origins(self._dataset.declaration, lengths)
        return [origin or {"frames": frames} for origin, frames in zip(declared, lengths, strict=True)]

    def save_holdings(self, folder: Path) -> Path:
        """An index of the episodes for the workers to read, named by its content."""
        holdings = Holdings.of(self._dataset, recorded_keys(self._info))
        text = json.dumps([str(self.root.resolve()), holdings.keys, holdings.origins, holdings.positions])
        path = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.holdings"
        path.write_text(text)
        return path

    def account_for_marked(self, found: list[Found], options: Options, ledger: Ledger) -> list[Found]:
        """Say which unwanted episodes the dataset holds all the same. Returns `found` with them as merely known."""
        positions: dict[str, int] = {}
        for position, origin in enumerate(self.origins):
            positions |= {origin[name]: position for name in ("source", "fingerprint") if name in origin}
        marks = [(item, unwanted(item.listing, options.include_failed)) for item in found]
        identities = {item.source: self._identity(item) for item, mark in marks if mark}
        held = {source: positions[identity] for source, identity in identities.items() if identity in positions}
        numbers = ",".join(map(str, sorted(set(held.values()))))
        for item, mark in marks:
            if mark and item.source in held:
                ledger.note(
                    f"{item.listing.place} is {mark.partition(';')[0]}, but it is episode {held[item.source]} of the "
                    "dataset, and an append removes nothing"
                )
        if held:
            root, cleaned = quote(str(self.root)), quote(f"{self.root}-cleaned")
            ledger.note(f"`fr3ds convert {root} -o {cleaned} --drop-episodes {numbers}` writes the dataset without")
        return [replace(item, in_dataset=True) if mark and item.source in held else item for item, mark in marks]

    def _identity(self, item: Found) -> str:
        """Its fingerprint or, if it cannot be loaded, its name. Names shift when a recorder deletes an episode."""
        if item.listing.outline:
            with suppress(DataError), reading("the episode"):
                signals = item.converter.load(item.listing.path, item.outline.detail, self._info.fps, [])[0].signals
                columns = {signal.written_as or key: signal.values for key, signal in signals.items()}
                return fingerprint(columns, columns)
        return item.source

    @cached_property
    def convention(self) -> str:
        if ACTION not in motion_keys(self._dataset):
            return "none"
        if declared := self._dataset.declaration.get("action", {}).get("convention"):
            return str(declared)
        motion = load_motion(self._dataset)[0]
        return (motion and motion.action and study_action(motion, motion.action).convention) or "other"

    def settle(self, options: Options) -> Options:
        """Fill in from the dataset what the user left open."""
        declaration, ee, follower = self._dataset.declaration, options.ee, options.follower
        if ACTION_EE in self._info.features and (made := declaration.get("action_ee")):
            ee = replace(
                ee,
                scale=ee.scale or made["pos_scale_m"],
                rot_scale=ee.rot_scale or made["rot_scale_rad"],
                frame=ee.frame or made["frame"],
                clip=ee.clip or made["clipped"],
                inherited=not ee.requested,
            )
        action = (
            self.convention
            if options.action == "auto" and self.convention in ("command", "achieved", "recovered")
            else None
        )
        if action == "recovered" and follower == FollowerChoice():
            follower = FollowerChoice(follower_from(declaration["action"].get("follower"), "the dataset's own filter"))
        sides = {side for camera in self._cameras.values() for side in (camera.height, camera.width)}
        stored, given = declaration.get("reading", {}), options.reading
        read_as = replace(
            given,
            rig=inherited_rig(given.rig, declaration, self._info.raw.get("robot_type")),
            wrench_window=given.wrench_window or bool(stored.get("wrench_window")),
            fix_kuka_orientation=given.fix_kuka_orientation or bool(stored.get("fix_kuka_orientation")),
        )
        return replace(
            options,
            reading=read_as,
            action=action or options.action,
            fps=options.fps or self._info.fps,
            cameras=options.cameras or list(self._cameras) or None,
            video=options.video and bool(self._cameras or options.cameras),
            image_size=options.image_size or (sides.pop() if len(sides) == 1 else None),
            ee=ee,
            follower=follower,
            sizes=replace(
                options.sizes, files_per_chunk=self._info.raw.get("chunks_size", options.sizes.files_per_chunk)
            ),
        )

    def require_suitable(self, found: list[Found]) -> None:
        """Say what no new episode has, before the plan takes the dataset's choices for the user's."""
        outlines = [item.outline for item in found if item.listing.outline and not item.listing.discarded]
        lacking = [
            f"the camera {camera_name(key)}" for key in self._cameras if all(key not in o.cameras for o in outlines)
        ]
        lacking += ["the leader's command"] * (
            self.convention == "command" and all(o.commanded != "arm" for o in outlines)
        )
        if lacking and outlines:
            raise DataError(
                f"Cannot append: {self.root} has {lacking[0]}, which {found[0].listing.path} lacks. Convert it apart."
            )

    def fit(self, recipe: Recipe, codec: str | None) -> Recipe:
        """The recipe with the dataset's video formats, or an error that names what differs."""
        aspects = {
            "rate": (self._info.fps, recipe.fps),
            "action": (self.convention, recipe.action),
            "set of cameras": tuple(sorted(map(camera_name, keys)) for keys in (self._cameras, recipe.videos)),
        }
        for key in self._cameras.keys() & recipe.videos.keys():
            ours, theirs = self._cameras[key], recipe.videos[key]
            aspects[f"size of {camera_name(key)}"] = (f"{ours.width}x{ours.height}", f"{theirs.width}x{theirs.height}")
            aspects[f"codec of {camera_name(key)}"] = (ours.codec, ours.codec if ours.depth else codec or ours.codec)
        for aspect, (there, here) in aspects.items():
            if there != here:
                raise DataError(
                    f"Cannot append: the {aspect} is {there} in {self.root} but {here} in the new episodes. "
                    "Use the options that the dataset was made with, or convert these logs apart."
                )
        # Where the dataset was made without commands, new episodes are labelled as if they had none.
        blind = self.convention != "command" and COMMAND not in self._info.features and recipe.commanded == "arm"
        return replace(recipe, videos=self._cameras, commanded="gripper" if blind else recipe.commanded)

    def as_piece(self) -> Piece:
        """The whole dataset as one piece, for new ones to be compared with."""
        declaration = self._dataset.declaration
        features = {
            key: {
                "dtype": f.dtype,
                "shape": list(f.shape),
                "names": f.names and list(f.names),
                "units": None,
                "frame": None,
            }
            | declaration.get("features", {}).get(key, {})
            for key, f in self._info.features.items()
            if not f.visual and key not in layout.INDEX_COLUMNS
        }
        declared = {key: value for key, value in declaration.items() if key not in ("episodes", "features")}
        declared |= (
            {"action": {"convention": self.convention}} if "action" not in declared and ACTION in features else {}
        )
        tasks = [(text, 0) for text in self._dataset.tasks.values()] + [("", self._info.raw["total_frames"])]
        return Piece(tasks, features, {}, self._info.raw.get("robot_type"), declared, {}, [], [])

    @property
    def features(self) -> dict[str, dict[str, Any]]:
        return self._info.raw["features"]

    def earlier(self) -> Earlier:
        histograms = {key: self._histogram(self._info.features[key]) for key in self._cameras}
        return Earlier(self.root, self._info.raw, tuple(self._dataset.tasks.values()), self._blocks(), histograms)

    def _blocks(self) -> Iterator[dict[str, Array]]:
        keys = [key for key, feature in self._info.features.items() if feature.numeric]
        for file in map(DataFile, self._dataset.data_paths()):
            yield from (file.arrays(rows, keys) for rows in file.blocks)

    def _histogram(self, feature: Feature) -> Array:
        """(channels, levels) pixel counts: the stored ones if they still count every pixel, else a sample's."""
        pixels, path = self._info.raw["total_frames"] * np.prod(feature.image_size), self.root / layout.HISTOGRAMS
        with reading(str(path)):
            stored = dict(zip(*pq.ParquetFile(path).read().to_pydict().values(), strict=True)) if path.exists() else {}
            counts: Array = np.array(stored.get(feature.key, [0] * 3)).reshape(1 if feature.depth else 3, -1)
        if not np.isclose(counts[0].sum(), pixels):
            entries, fps = self._dataset.entries, self._info.fps
            cameras = (
                open_camera(feature, entry, fps, np.arange(entry.length) / fps)
                for entry in entries[:: -(-len(entries) // SAMPLED_EPISODES)]
            )
            counts = sum(map(sampled_histogram, cameras), np.zeros(1))
            counts *= pixels / counts[0].sum()
        return counts
