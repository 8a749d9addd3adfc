"""The record that every converter produces and the writer consumes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fr3ds.errors import DataError
from fr3ds.names import SOURCE_TIME, is_gripper

Array = NDArray[Any]

MAX_FRAMES = 5_000_000  # per episode: 14 hours at 100 Hz
MAX_IMAGE_SIDE = 8192
MAX_JOINT_RAD = 4 * np.pi  # beyond it, an angle is hardly in radians


@dataclass(frozen=True)
class LeftOut:
    """Something in the source that is not in the dataset."""

    what: str
    reason: str


@dataclass(frozen=True)
class Signal:
    """One feature of an episode. `values` is (T, ...), usually (T, columns)."""

    values: Array
    names: tuple[str, ...] | None = None
    units: tuple[str, ...] | None = None
    # Between samples: smooth is filtered and interpolated, held keeps the last value,
    # pose is x y z qx qy qz qw.
    sampling: Literal["smooth", "held", "pose"] = "smooth"
    frame: str | None = None
    # For an action or a command: the state's column that follows each of the arm's columns.
    drives: Mapping[int, int] = field(default_factory=dict)
    written_as: str | None = None  # the source dataset's own key, if it is not the usual one


class Window(NamedTuple):
    """A rectangle of an image, in pixels."""

    top: int
    left: int
    height: int
    width: int

    def cut(self, image: Array) -> Array:
        return image[self.top : self.top + self.height, self.left : self.left + self.width]


@dataclass(frozen=True)
class Framing:
    """Where a square lies in a camera's image. `x` and `y` are pixels of a 640-wide image."""

    zoom: float = 1.0
    x: float = 0.0
    y: float = 0.0

    def square(self, height: int, width: int) -> Window:
        if height == width:  # cropped when it was recorded
            return Window(0, 0, height, width)
        side = max(1, round(min(height, width) / max(self.zoom, 1.0)))
        left = (width - side) // 2 + round(self.x * width / 640)
        top = (height - side) // 2 + round(self.y * width / 640)
        return Window(min(max(top, 0), height - side), min(max(left, 0), width - side), side, side)


@dataclass(frozen=True)
class DepthScale:
    """How lerobot maps 12-bit codes to distance, in metres.

    The defaults span all of uint16 millimetres, so nothing is clipped and 0 (no reading) stays 0.
    """

    depth_min: float = 0.0
    depth_max: float = 65.535
    shift: float = 0.3
    use_log: bool = True


@dataclass(frozen=True)
class ImageFormat:
    """A camera's images. `codec` and `pix_fmt` are set where they are video."""

    height: int
    width: int
    depth: DepthScale | None = None
    codec: str | None = None
    pix_fmt: str | None = None

    def __post_init__(self) -> None:
        if not all(2 <= side <= MAX_IMAGE_SIDE for side in (self.height, self.width)):
            raise DataError(
                f"images of {self.width}x{self.height} are outside the limit of 2 to {MAX_IMAGE_SIDE} a side"
            )


@dataclass(frozen=True)
class Camera:
    """A lazy stream of images.

    `read(frames, window)` yields that window of each source frame, for strictly increasing frame
    numbers: (h, w, 3) uint8 RGB, or (h, w) uint16 millimetres for depth.
    """

    format: ImageFormat
    read: Callable[[Array, Window], Iterator[Array]]
    frames: Array  # (T,) the source frame shown at each tick; never decreasing
    framing: Framing = Framing()
    video: Path | None = None  # the file that `frames` counts in, if its packets may be copied
    # The frames as a decoder gives them, which an encoder can take without a detour through RGB.
    decode: Callable[[Array], Iterator[Any]] | None = None


@dataclass(frozen=True)
class Episode:
    """Named signals and cameras on one uniform clock of T ticks."""

    fps: float
    signals: Mapping[str, Signal]
    tasks: Array  # (T,) str objects; empty text where the source has none
    cameras: Mapping[str, Camera] = field(default_factory=dict)
    robot: str | None = None
    # What meta/fr3ds.json says about the whole dataset: "action", "action_ee", "licence", "credit".
    declared: Mapping[str, Any] = field(default_factory=dict)
    # What it says about this episode: "source", "fingerprint", "filters", "tool", "calibration".
    provenance: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, ticks: slice) -> "Episode":
        return replace(
            self,
            tasks=self.tasks[ticks],
            signals={key: replace(s, values=s.values[ticks]) for key, s in self.signals.items()},
            cameras={key: replace(c, frames=c.frames[ticks]) for key, c in self.cameras.items()},
        )

    def in_float32(self) -> "Episode":
        """Every signal but the clock, which needs more digits."""
        narrow = {key: replace(s, values=s.values.astype(np.float32)) for key, s in self.signals.items()}
        return replace(self, signals={key: s if key == SOURCE_TIME else narrow[key] for key, s in self.signals.items()})

    def noting(self, note: str) -> "Episode":
        return replace(self, notes=(*self.notes, note))

    def recording(self, **facts: Any) -> "Episode":
        """With these in its record in meta/fr3ds.json."""
        return replace(self, provenance={**self.provenance, **facts})

    def leaving_out(self, key: str, reason: str) -> "Episode":
        signals = {name: signal for name, signal in self.signals.items() if name != key}
        return replace(self, signals=signals, left_out=(*self.left_out, LeftOut(key, reason)))

    def check(self) -> None:
        """Raise `DataError` unless every stream has T finite entries."""
        lengths = {key: len(signal.values) for key, signal in self.signals.items()}
        lengths |= {key: len(camera.frames) for key, camera in self.cameras.items()}
        for key, length in lengths.items():
            if length != len(self):
                raise DataError(f"{key} has {length} frames where the episode has {len(self)}")
        for key, signal in self.signals.items():
            require_finite(key, signal.values)


def require_finite(name: str, values: Array) -> None:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise DataError(f"{name} holds NaN or infinity at frame {np.argwhere(~np.isfinite(values))[0, 0]}")


def command_like(state: Signal, values: Array) -> Signal:
    """A command whose columns are the state's, or its first ones."""
    width = values.shape[1]
    names, units = (state.names or ())[:width], (state.units or ())[:width]
    drives = {column: column for column in range(width) if not (names and is_gripper(names[column]))}
    return Signal(values, names or None, units or None, "held", drives=drives)


def one_task(text: str, frames: int) -> Array:
    return np.full(frames, text, dtype=object)


def check_length(frames: int) -> None:
    if frames < 1:
        raise DataError("the episode has no frames")
    if frames > MAX_FRAMES:
        raise DataError(f"the episode has {frames:,} frames; the limit is {MAX_FRAMES:,}")
