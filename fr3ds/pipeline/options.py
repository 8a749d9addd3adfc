"""The options of a conversion. `fr3ds.convert` documents each."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from fr3ds.csp.noise import TeleopNoise
from fr3ds.dataset.layout import V2_VERSION, VERSION, FileSizes
from fr3ds.episode import MAX_IMAGE_SIDE
from fr3ds.errors import UsageError, require_choice, require_range
from fr3ds.follower.parameters import FollowerChoice
from fr3ds.source import ReadOptions

ACTIONS = ("auto", "command", "achieved", "recovered")
CODECS = ("h264", "av1")


@dataclass(frozen=True)
class EeOptions:
    """How `action_ee` is made. What the user did not set is None."""

    scale: float | None = None
    rot_scale: float | None = None
    frame: str | None = None
    clip: bool = False
    urdf: Path | None = None
    link: str | None = None
    inherited: bool = False  # the values are not the user's, but those of the dataset that is added to

    def __post_init__(self) -> None:
        require_range("--ee-scale", self.scale, 1e-4, 10)
        require_range("--ee-rot-scale", self.rot_scale, 1e-4, 10)
        require_choice("--ee-frame", self.frame or "ee", ("ee", "base"))
        if self.urdf is not None and not self.urdf.is_file():
            raise UsageError(f"--urdf {self.urdf} is not a file.")
        if self.link and not self.urdf:
            raise UsageError("--ee-link names a link of a URDF. Give --urdf too.")

    @property
    def requested(self) -> bool:
        return self != EeOptions() and not self.inherited


@dataclass(frozen=True)
class Options:
    action: str = "auto"
    fps: float | None = None
    task: str | None = None
    episodes: Collection[int] | None = None
    drop_episodes: Collection[int] = ()
    include_failed: bool | None = None
    cameras: Collection[str] | None = None
    video: bool = True
    depth: bool = False
    image_size: int | None = None
    codec: str | None = None
    ee: EeOptions = field(default_factory=EeOptions)
    follower: FollowerChoice = field(default_factory=FollowerChoice)
    reading: ReadOptions = field(default_factory=ReadOptions)
    version: str = VERSION
    sizes: FileSizes = field(default_factory=FileSizes)
    skip_bad: bool = False
    noise: tuple[TeleopNoise, int] | None = None  # with its seed, for the action that the source has

    def __post_init__(self) -> None:
        require_choice("--action", self.action, ACTIONS)
        require_choice("--codec", self.codec or "h264", CODECS)
        require_choice("--format", self.version, (VERSION, V2_VERSION))
        if self.depth and self.version == V2_VERSION:
            raise UsageError("v2.1 has no depth video. Leave out --depth, or --format.")
        require_range("--fps", self.fps, 1, 1000)
        require_range("--image-size", self.image_size, 16, MAX_IMAGE_SIDE)
        require_range("--data-file-mb", self.sizes.data_mb, 0.001, 2000)
        require_range("--video-file-mb", self.sizes.video_mb, 0.001, 50_000)
        require_range("--files-per-chunk", self.sizes.files_per_chunk, 1, 1000)
        if self.image_size and self.image_size % 2:
            raise UsageError(f"--image-size must be even, as video needs: use {self.image_size + 1}.")
        if self.task is not None and not self.task.strip():
            raise UsageError("--task is empty. Say what the robot does, as in --task 'stack the cups'.")
        if self.follower != FollowerChoice() and self.action != "recovered":
            raise UsageError(
                "The follower's parameters are used only by --action recovered. Add it, or leave them out."
            )
        if not self.video and (self.cameras or self.depth or self.image_size or self.codec):
            raise UsageError("--no-video cannot go with --cameras, --depth, --image-size or --codec.")
