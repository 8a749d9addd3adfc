"""What the report shows of episodes: a row for each, and pictures of a few."""

from base64 import b64encode
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fr3ds.arrays import Array
from fr3ds.dataset.info import Feature
from fr3ds.dataset.read import Entry
from fr3ds.errors import DataError, reading
from fr3ds.names import camera_name
from fr3ds.schema.groups import Kind, Role
from fr3ds.signals.motion import Motion
from fr3ds.views.figure import COLOURS, data_uri, panels, thinned

if TYPE_CHECKING:
    from fr3ds.validators.findings import Finding
    from fr3ds.validators.scan import Scan

MAX_EPISODES, MAX_PANELS, MAX_CAMERAS, MAX_SENSORS, THUMBNAILS = 3, 32, 8, 2, 6
THUMBNAIL_WIDTH = 160
MAX_TASK_LENGTH = 200


@dataclass(frozen=True)
class CloserLook:
    episode: int
    checks: list[str]
    thumbnails: dict[str, list[str] | str]  # by camera: data URIs, or why there are none
    plots: list[str]


def table(scan: "Scan", findings: list["Finding"], conventions: list[str | None]) -> dict[str, Any]:
    """Rows of episode, frames, task, action, saturated share and checks. Text is stored once, and counted to."""
    texts: dict[str, int] = {}
    checks = _checks_by_episode(findings)
    action = dict(zip(scan.motion.episodes, conventions, strict=False)) if scan.motion else {}
    saturation = scan.summary.get("ee_saturation")
    shares = dict(zip(scan.episodes.tolist(), saturation.by_episode, strict=True)) if saturation else {}
    rows = []
    for entry in scan.entries:
        words = (
            "; ".join(entry.tasks)[:MAX_TASK_LENGTH],
            action.get(entry.index) or "",
            ", ".join(checks.get(entry.index, ())),
        )
        task, convention, found = (texts.setdefault(text, len(texts)) for text in words)
        share = round(100 * shares[entry.index], 1) if entry.index in shares else None
        rows.append((entry.index, entry.length, task, convention, share, found))
    return {"texts": list(texts), "rows": rows}


def closer_looks(scan: "Scan", findings: list["Finding"]) -> list[CloserLook]:
    """An episode for each of the worst findings, and then the first, the middle and the last without any."""
    checks = _checks_by_episode(findings)
    readable = {entry.index: entry for entry in scan.entries if scan.rows_of(entry)}
    numbers = [number for number in readable if number not in checks] or list(readable)
    flagged = [next((e for e in finding.episodes if e in readable), None) for finding in findings]
    usual = [numbers[position] for position in (0, len(numbers) // 2, -1)] if numbers else []
    chosen = list(dict.fromkeys(number for number in (*flagged, *usual, *readable) if number is not None))[
        :MAX_EPISODES
    ]
    cameras = [feature for feature in scan.info.features.values() if feature.visual][:MAX_CAMERAS]
    return [
        CloserLook(
            number,
            list(checks.get(number, ())),
            {camera_name(feature.key): _thumbnails(scan, feature, readable[number]) for feature in cameras},
            [plot for plot in (_motion_plot(scan, number), _wrench_plot(scan, readable[number])) if plot],
        )
        for number in chosen
    ]


def saturation_plot(scan: "Scan | None") -> str | None:
    saturation = scan.summary.get("ee_saturation") if scan else None
    if scan is None or saturation is None or not any(saturation.frames_by_episode):
        return None
    with data_uri() as (path, uri), panels(path, 2, 2, (5, 2.2)) as (by_episode, by_axis):
        by_episode.stairs(
            100 * np.array(saturation.by_episode),
            np.arange(len(scan.episodes) + 1) - 0.5,
            fill=True,
            color=COLOURS["achieved"],
        )
        by_episode.set(title="Saturated frames by episode", xlabel="episode", ylabel="% of its frames")
        by_episode.locator_params(axis="x", integer=True)
        by_axis.bar(
            list(saturation.frames_by_axis), list(saturation.frames_by_axis.values()), color=COLOURS["achieved"]
        )
        by_axis.set(title="By axis", ylabel="frames")
    return uri[0]


def _checks_by_episode(findings: list["Finding"]) -> dict[int, dict[str, None]]:
    checks: dict[int, dict[str, None]] = {}
    for finding in findings:
        for episode in finding.episodes:
            checks.setdefault(episode, {})[finding.check] = None
    return checks


def _thumbnails(scan: "Scan", feature: Feature, entry: Entry) -> list[str] | str:
    import cv2  # OpenCV and PyAV are slow to import

    from fr3ds.dataset.cameras import images_at, open_camera

    def encoded(image: Array) -> str:
        height = min(2 * THUMBNAIL_WIDTH, max(1, THUMBNAIL_WIDTH * image.shape[0] // image.shape[1]))
        small = cv2.resize(image, (THUMBNAIL_WIDTH, height), interpolation=cv2.INTER_AREA)
        pixels = (small / max(small.max(), 1) * 255).astype(np.uint8) if feature.depth else small[..., ::-1]
        return (
            "data:image/jpeg;base64,"
            + b64encode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].data).decode()
        )

    times = scan.timestamps_of(entry)
    assert times is not None
    try:
        with reading(feature.key):
            ticks = np.unique(np.linspace(0, len(times) - 1, THUMBNAILS).round().astype(int))
            return list(map(encoded, images_at(open_camera(feature, entry, scan.info.fps, times), ticks)))
    except DataError as error:
        return str(error).replace(f"{scan.dataset.root}/", "")


def _curves(motion: Motion, rows: slice) -> list[tuple[str, dict[str, Array]]]:
    """By group: each column of the state with the action and command that drive it, then the other actions."""
    targets = {"command": motion.command, "action": motion.action}
    leaders: dict[int, dict[str, Array]] = {}
    for label, columns in targets.items():
        if columns is None:
            continue
        for group in columns.groups:
            if group.follower:
                for column, state in zip(group.columns, group.follower.columns, strict=True):
                    leaders.setdefault(state, {})[label] = columns.values[rows, column]
    curves = [
        (motion.state.name(column), {"state": motion.state.values[rows, column], **leaders.get(column, {})})
        for group in sorted(motion.state.groups, key=lambda group: group.columns[0] not in leaders)
        for column in group.columns
    ]
    if action := motion.action:
        alone = [column for group in action.groups if not group.follower for column in group.columns]
        curves += [(action.name(column), {"action": action.values[rows, column]}) for column in alone]
    if len(curves) > MAX_PANELS:
        curves = [curve for curve in curves if any(np.ptp(values) for values in curve[1].values())] or curves
    return curves[:MAX_PANELS]


def _motion_plot(scan: "Scan", episode: int) -> str | None:
    motion = scan.motion
    if motion is None or episode not in motion.episodes:
        return None
    curves = _curves(motion, motion.spans[motion.episodes.index(episode)])
    styles = {"state": ("-", "recorded"), "command": ("-", "command"), "action": ("--", "achieved")}
    with data_uri() as (path, uri), panels(path, len(curves), 4, (2.6, 1.6)) as axes:
        for ax, (name, lines) in zip(axes, curves, strict=True):
            for label, values in lines.items():
                ax.plot(
                    *thinned(values, motion.fps),
                    styles[label][0],
                    color=COLOURS[styles[label][1]],
                    label=label,
                    linewidth=1,
                )
            ax.set_title(name[:32])
        axes[0].legend(fontsize=7)
        axes[-1].set_xlabel("time (s)")
    return uri[0]


def _wrench_plot(scan: "Scan", entry: Entry) -> str | None:
    """A sensor's forces beside its torques."""
    sensors = [group for group in scan.groups(Role.STATE, Kind.WRENCH) if scan.series(group.feature)][:MAX_SENSORS]
    charts: list[tuple[str, str, tuple[int, ...]]] = []
    for group in sensors:
        owner = f" of {group.name} in {group.feature}" if len(sensors) > 1 else ""
        if len(group.columns) == 6:
            charts += [
                (f"Force{owner}", group.feature, group.columns[:3]),
                (f"Torque{owner}", group.feature, group.columns[3:]),
            ]
        else:
            charts.append((f"Wrench{owner}", group.feature, group.columns[:6]))
    if not charts:
        return None
    with data_uri() as (path, uri), panels(path, len(charts), 2, (5.2, 1.9)) as axes:
        for ax, (title, key, columns) in zip(axes, charts, strict=True):
            values, feature = scan.column(key)[scan.rows_of(entry)], scan.info.features[key]
            for column in columns:
                ax.plot(*thinned(values[:, column], scan.info.fps), label=feature.column_name(column), linewidth=0.8)
            ax.set(title=title, xlabel="time (s)")
            ax.legend(ncols=3, fontsize=7)
    return uri[0]
