"""A follower's parameters, and which ones a command uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from fr3ds.episode import Array
from fr3ds.errors import UsageError, require_range
from fr3ds.wording import some

WN_RANGE = (0.2, 300.0)  # rad/s; above it a 1 kHz loop is no longer the continuous filter
MAX_DELAY_S = 1.0


@dataclass(frozen=True)
class JointFilter:
    """One joint's filter, in the data's own unit and seconds. A limit of None never binds."""

    wn: float  # rad/s
    delay_s: float = 0.0
    offset: float = 0.0  # command - state at rest
    v_max: float | None = None
    a_max: float | None = None
    j_max: float | None = None
    name: str = ""

    def __post_init__(self) -> None:
        require_range("wn", self.wn, *WN_RANGE)
        require_range("The delay in seconds", self.delay_s, 0, MAX_DELAY_S)
        require_range("offset", self.offset, -1e12, 1e12)
        for limit in ("v_max", "a_max", "j_max"):
            require_range(limit, getattr(self, limit), 1e-12, float("inf"))

    def lag_ticks(self, fps: float) -> float:
        """By which the state trails a steadily moving command. Holding it for a tick adds the half."""
        return (2 / self.wn + self.delay_s) * fps + 0.5


CASE_STUDY = JointFilter(wn=10.0, v_max=1.0, a_max=4.0, j_max=3000.0)


@dataclass(frozen=True)
class Follower:
    origin: str  # where the parameters come from
    joints: list[JointFilter]
    doubt: str | None = None  # why figures that rest on them are rough

    @property
    def offsets(self) -> Array:
        """(J,)."""
        return np.array([joint.offset for joint in self.joints])

    def qualify(self, verdict: str) -> str:
        """A verdict as a sentence, with the doubt first if there is one."""
        return (
            f"As a rough guide only, since {self.doubt}: {verdict}" if self.doubt else verdict[0].upper() + verdict[1:]
        )

    def describe(self) -> str:
        wn, delay = (median(getattr(joint, name) for joint in self.joints) for name in ("wn", "delay_s"))
        doubt = f"; {self.doubt}" if self.doubt else ""
        return f"{self.origin} (median wn {wn:.3g} rad/s, delay {delay * 1000:.0f} ms{doubt})"


@dataclass(frozen=True)
class FollowerChoice:
    """What the user said about the follower. Values override `saved` or the default; `wn` replaces the default."""

    saved: Follower | None = None
    wn: float | None = None
    delay_ms: float | None = None
    v_max: float | None = None
    a_max: float | None = None
    j_max: float | None = None

    def __post_init__(self) -> None:
        self._overridden(CASE_STUDY)  # checks the ranges

    def resolve(self, names: Sequence[str], default: Callable[[], Follower]) -> Follower:
        """A filter for each of these joints."""
        base = self.saved or (Follower("the given parameters", [JointFilter(self.wn)]) if self.wn else default())
        by_name = {joint.name.casefold(): joint for joint in base.joints}
        if all(name.casefold() in by_name for name in names):
            joints = [by_name[name.casefold()] for name in names]
        elif len(base.joints) in (1, len(names)):
            joints = base.joints * (len(names) // len(base.joints))
        else:
            raise UsageError(
                f"The follower from {base.origin} has {len(base.joints)} joints ({some(by_name, 8)}), "
                f"but the data has {len(names)} ({some(names, 8)}). Use one that was fitted to this robot."
            )
        changed = [self._overridden(joint) for joint in joints]
        origin = base.origin + (
            ", with the given parameters" if changed != joints and (self.saved or not self.wn) else ""
        )
        return Follower(origin, [replace(j, name=name) for j, name in zip(changed, names, strict=True)], base.doubt)

    def _overridden(self, joint: JointFilter) -> JointFilter:
        delay_s = None if self.delay_ms is None else self.delay_ms / 1000
        given = {"wn": self.wn, "delay_s": delay_s, "v_max": self.v_max, "a_max": self.a_max, "j_max": self.j_max}
        return replace(joint, **{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]


def assume_case_study(robot: str | None, joints: Array) -> Follower:
    """The last resort, for (T, J) joints without commands. It fits an FR3 that logs radians, and nothing else."""
    if "fr3" not in (robot or "").lower() or np.abs(joints).max() > 2 * np.pi:
        raise UsageError(
            "The follower's filter cannot be found from the achieved motion alone. Give its natural frequency "
            "with --wn (and any --delay-ms), or give --follower a recording of this robot that has commands."
        )
    return Follower("the FR3 case study's filter, assumed", [CASE_STUDY])
