"""The options and output of `fr3ds convert`."""

from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import fr3ds
from fr3ds.cli import options
from fr3ds.cli import push as push_command
from fr3ds.cli.options import Json, option
from fr3ds.cli.output import list_left_out, run_command, say, table
from fr3ds.dataset.layout import INDEX_COLUMNS, FileSizes
from fr3ds.wording import ACTION_MEANINGS, count, some

if TYPE_CHECKING:
    from fr3ds.pipeline.run import Conversion


def convert(
    sources: Annotated[list[Path], Argument(help="Log files, folders of logs, or datasets' folders or Hub ids.")],
    output: Annotated[Path, option("The dataset's folder.", "DIR", "--output", "-o")],
    source_format: Annotated[
        str | None,
        option("Read only this format: hdf5, gello, table, hydraulic, fdn, rh20t or lerobot.", "FORMAT", "--from"),
    ] = None,
    action: Annotated[
        str,
        option(
            "auto (default): the leader's command where recorded, else the next state. "
            "Or command, achieved, or recovered: an estimate of a command that was not recorded.",
            "KIND",
        ),
    ] = "auto",
    fps: Annotated[float | None, option("Resample to this rate. Default: the recorded one.", "HZ")] = None,
    task: Annotated[str | None, option("The task text of every episode.", "TEXT")] = None,
    episodes: Annotated[str | None, option("Only these, counted from 0 across the sources: 0-9,12.", "LIST")] = None,
    drop_episodes: Annotated[str | None, option("All but these.", "LIST")] = None,
    include_failed: Annotated[
        bool | None,
        option(
            "Episodes marked as failed. Default: task files keep them, scene files do not.",
            "",
            "--include-failed/--exclude-failed",
        ),
    ] = None,
    cameras: Annotated[
        list[str] | None, option("Only these: agent,wrist. Default: those that all episodes have.", "LIST")
    ] = None,
    no_video: Annotated[bool, Option("--no-video", help="Leave out every camera.")] = False,
    depth: Annotated[bool, Option("--depth", help="Write depth images too.")] = False,
    image_size: Annotated[
        int | None, option("Crop to a square and resize to N x N. Default: as recorded.", "N")
    ] = None,
    codec: Annotated[str | None, option("h264 (default) or av1. Without it, existing video is copied.", "NAME")] = None,
    ee_scale: Annotated[float | None, option("Metres that are 1 in action_ee. Default: 0.1.", "M")] = None,
    ee_rot_scale: Annotated[float | None, option("Radians that are 1 in action_ee. Default: 0.5.", "RAD")] = None,
    ee_frame: Annotated[str | None, option("The frame of action_ee: ee (default) or base.", "FRAME")] = None,
    ee_clip: Annotated[bool, Option("--ee-clip", help="Clip action_ee to -1..1.")] = False,
    urdf: Annotated[Path | None, option("The robot's model, for action_ee. A Franka needs none.", "FILE")] = None,
    ee_link: Annotated[str | None, option("The URDF's tool link. Default: the end of the arm.", "NAME")] = None,
    rig: Annotated[str | None, option("Tables: a TOML file of columns, axes, tare windows and splits.", "FILE")] = None,
    mapping: Annotated[
        list[str] | None,
        option("Tables: a feature's columns, as 'wrench=ch*' or 'state=2-7[deg]'.", "F=COLUMNS", "--map"),
    ] = None,
    config: Annotated[int | None, option("RH20T: the configuration, if the sources hold several.", "N")] = None,
    task_ids: Annotated[str | None, option("RH20T: only these tasks: 1-5,12.", "LIST")] = None,
    min_rating: Annotated[int | None, option("RH20T: only scenes rated this or better. Default: 2.", "N")] = None,
    licence: Annotated[str | None, option("RH20T: only scenes under cc-by-sa-4.0, or cc-by-nc-4.0.", "ID")] = None,
    wrench_window: Annotated[
        bool, Option("--wrench-window", help="RH20T: keep the 100 Hz wrench, as a window per frame.")
    ] = False,
    fix_kuka_orientation: Annotated[
        bool, Option("--fix-kuka-orientation", help="RH20T: swap the KUKA's qx and qz, as one audit advises.")
    ] = False,
    follower: options.Follower = None,
    wn: options.Wn = None,
    delay_ms: options.DelayMs = None,
    data_file_mb: Annotated[
        float, Option(help="Start a new data file at this size.", metavar="MB")
    ] = FileSizes.data_mb,
    video_file_mb: Annotated[
        float, Option(help="Start a new video file at this size.", metavar="MB")
    ] = FileSizes.video_mb,
    files_per_chunk: Annotated[
        int, Option(help="Files in each chunk folder.", metavar="N")
    ] = FileSizes.files_per_chunk,
    workers: Annotated[int | None, option("Cores to use. Default: all.", "N")] = None,
    engine: Annotated[str, option("local (default), or ray: a cluster that shares these folders.", "NAME")] = "local",
    output_format: Annotated[
        str, option("v3.0 (default), or v2.1 for openpi and GR00T.", "VERSION", "--format")
    ] = "v3.0",
    append: Annotated[bool, Option("--append", help="Add the episodes that the dataset at the output lacks.")] = False,
    push: Annotated[str | None, option("Then publish it on the Hub, as `fr3ds push` does.", "OWNER/NAME")] = None,
    public: options.Public = False,
    overwrite: options.Overwrite = False,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Go on past bad episodes, and list them.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what would be written.")] = False,
    as_json: Json = False,
) -> None:
    """Convert logs into a LeRobot dataset.

    The output appears whole or not at all. After an interruption, the same command resumes.

    Example: fr3ds convert logs/ -o dataset --image-size 224
    """
    given = dict(locals())
    del given["as_json"], given["no_video"]
    given |= {
        "episodes": options.numbers(episodes),
        "drop_episodes": options.numbers(drop_episodes),
        "task_ids": options.numbers(task_ids),
        "cameras": options.words(cameras),
        "video": not no_video,
    }
    run_command(lambda: fr3ds.convert(**given, progress=True), show, as_json, "Run the same command to resume.")


def headline(result: "Conversion") -> str:
    return f"{count(result.episodes, 'episode')}, {count(result.frames, 'frame')} at {result.fps:g} fps"


def show(result: "Conversion") -> None:
    verb = "Would write" if result.dry_run else "Wrote" if result.added else "Nothing to add to"
    say(f"{verb} {result.output}: {headline(result)}", bold=True)
    if result.already_there or result.added != result.episodes:
        say(f"Added {count(result.added, 'episode')}; {result.already_there:,} in the sources were there already")
    if result.resumed:
        say(f"Resumed: {count(result.resumed, 'episode')} from an earlier run")
    if result.action:
        meaning = ACTION_MEANINGS.get(result.action)
        say(f"Action: {result.action}" + (f" ({meaning})" if meaning else ""))
    say(f"Tasks: {some(map(repr, result.tasks), 3)}\n")
    rows = [
        (key, feature.get("info", {}).get("video.codec", feature["dtype"]), "x".join(map(str, feature["shape"])))
        for key, feature in result.features.items()
        if key not in INDEX_COLUMNS
    ]
    table(("feature", "type", "shape"), rows, text_columns=2)
    if result.notes:
        say("\nNotes", bold=True)
    for note in result.notes:
        say(f"  {note}")
    list_left_out("Left out", result.left_out)
    list_left_out(f"Skipped as bad ({len(result.skipped):,})", result.skipped)
    if result.pushed:
        say()
        push_command.show(result.pushed)
    elif not result.dry_run:
        say(f"\nNext: fr3ds validate {quote(str(result.output))}")
