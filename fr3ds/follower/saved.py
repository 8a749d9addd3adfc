"""Follower files: the JSON that `fr3ds identify` saves, or that a user writes."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from fr3ds.errors import DataError, Fr3dsError, UsageError, reading
from fr3ds.follower.parameters import Follower, JointFilter
from fr3ds.hub.fetch import is_on_hub
from fr3ds.wording import count, some

FORMAT_VERSION = 1
PARAMETERS = ("wn", "delay_s", "offset", "v_max", "a_max", "j_max")
_MEASUREMENTS = ("name", "lag_ticks", "rms_error", "baseline_error", "fit")


def load_follower(source: str | Path | None) -> Follower | None:
    """From a follower file, or by fitting a dataset that has commands."""
    if source is None:
        return None
    path = Path(source).expanduser()
    if path.is_dir() or is_on_hub(source):
        from fr3ds.follower.demonstrations import load_demonstrations  # numba and SciPy are slow to import
        from fr3ds.follower.identify import fit_follower

        return follower_from(
            {"joints": [vars(fit) for fit in fit_follower(load_demonstrations(path))]}, f"a fit to {path}"
        )
    try:
        with reading("it"):
            return follower_from(json.loads(path.read_bytes()), str(path))
    except Fr3dsError as error:
        raise UsageError(
            f"--follower {path}: {str(error).rstrip('.')}. "
            'It takes a file from `fr3ds identify --save`, such as {"joints": [{"wn": 10, "delay_s": 0.02}]}.'
        ) from error


def follower_from(content: Any, origin: str) -> Follower:
    """A joint that has no `wn`, since it never moved, takes the median of the others."""
    if isinstance(content, dict) and float(content.get("format_version") or FORMAT_VERSION) > FORMAT_VERSION:
        raise UsageError("it comes from a newer fr3ds")
    joints = content.get("joints") if isinstance(content, dict) else None
    if not isinstance(joints, list) or not all(isinstance(joint, dict) for joint in joints):
        raise DataError('it has no list of "joints"')
    joints = [{key.strip().lower(): value for key, value in joint.items()} for joint in joints]
    parameters = [_parameters(joint) for joint in joints]
    known = [values for values in parameters if "wn" in values]
    if not known:
        raise DataError('no joint has a "wn"')
    typical = {name: median(values.get(name, 0) for values in known) for name in ("wn", "delay_s")}
    filters = [
        JointFilter(**(values if "wn" in values else typical | values), name=str(joint.get("name") or "").strip())
        for values, joint in zip(parameters, joints, strict=True)
    ]
    return Follower(origin, filters, doubt_about(joints))


def doubt_about(joints: Sequence[Mapping[str, Any]]) -> str | None:
    poor = [str(joint.get("name")) for joint in joints if joint.get("fit") == "poor"]
    return f"the fit is poor for {count(len(poor), 'joint')} of {len(joints)} ({some(poor)})" if poor else None


def _parameters(joint: Mapping[str, Any]) -> dict[str, float]:
    if unknown := [key for key in joint if key not in (*PARAMETERS, *_MEASUREMENTS)]:
        raise DataError(f"{unknown[0]!r} is not one of {', '.join(PARAMETERS)}")
    values = {}
    for name in PARAMETERS:
        if joint.get(name) is not None:
            with reading(f"{name} as a number"):
                values[name] = float(joint[name])
    return values


def save_follower(path: Path, joints: Sequence[Mapping[str, Any]]) -> None:
    if path.exists():
        try:
            follower_from(json.loads(path.read_bytes()), "")
        except (Fr3dsError, ValueError, TypeError):
            raise UsageError(f"{path} exists and is not a follower file. Choose another name for --save.") from None
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format_version": FORMAT_VERSION, "joints": joints}, indent=2) + "\n")
