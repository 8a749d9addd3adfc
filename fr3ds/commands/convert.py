"""`fr3ds convert`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fr3ds.converters import CONVERTERS
from fr3ds.dataset.layout import VERSION, FileSizes
from fr3ds.errors import DataError, Fr3dsError, UsageError, require_choice, require_range
from fr3ds.follower.parameters import FollowerChoice
from fr3ds.follower.saved import load_follower
from fr3ds.hub.fetch import is_on_hub, open_dataset
from fr3ds.pipeline.options import EeOptions, Options
from fr3ds.pipeline.run import Appending, Conversion, Execution, run
from fr3ds.rig import choose_rig
from fr3ds.source import ReadOptions


def convert(
    sources: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    source_format: str | None = None,
    action: str = "auto",
    fps: float | None = None,
    task: str | None = None,
    episodes: Collection[int] | None = None,
    drop_episodes: Collection[int] | None = None,
    include_failed: bool | None = None,
    cameras: Collection[str] | None = None,
    video: bool = True,
    depth: bool = False,
    image_size: int | None = None,
    codec: str | None = None,
    ee_scale: float | None = None,
    ee_rot_scale: float | None = None,
    ee_frame: str | None = None,
    ee_clip: bool = False,
    urdf: str | Path | None = None,
    ee_link: str | None = None,
    rig: str | Path | None = None,
    mapping: Mapping[str, str] | Sequence[str] | None = None,
    config: int | None = None,
    task_ids: Collection[int] | None = None,
    min_rating: int | None = None,
    licence: str | None = None,
    wrench_window: bool = False,
    fix_kuka_orientation: bool = False,
    follower: str | Path | None = None,
    wn: float | None = None,
    delay_ms: float | None = None,
    data_file_mb: float = FileSizes.data_mb,
    video_file_mb: float = FileSizes.video_mb,
    files_per_chunk: int = FileSizes.files_per_chunk,
    workers: int | None = None,
    engine: str = "local",
    output_format: str = VERSION,
    append: bool = False,
    push: str | None = None,
    public: bool = False,
    overwrite: bool = False,
    skip_bad: bool = False,
    dry_run: bool = False,
    progress: bool = False,
) -> Conversion:
    """Convert raw logs or LeRobot datasets, given as files, folders or Hub ids, into one LeRobot dataset.

    The options are those of `fr3ds convert --help`: `source_format` is `--from`, `output_format` is `--format`,
    and `mapping` is `--map`. The output appears whole or not at all, and a call that was interrupted resumes
    when it is repeated.

    Raises `DataError` for a bad episode and `UsageError` when the conversion cannot run.
    """
    sources = [sources] if isinstance(sources, str | Path) else sources
    if not sources:
        raise UsageError("Give at least one file or folder to convert.")
    if source_format is not None:
        require_choice("--from", source_format, CONVERTERS)
    require_range("--workers", workers, 1, 1024)
    require_choice("--engine", engine, ("local", "ray"))
    version = "v" + str(output_format).lower().removeprefix("v")
    if append and (overwrite or version != VERSION):
        raise UsageError("--append cannot go with --overwrite or --format. Append to a v3.0 dataset, and convert that.")
    if public and not push:
        raise UsageError("--public goes with --push.")
    if push:
        from fr3ds.commands import push as publishing  # the Hub's client is slow to import

        publishing.require_pushable(push)
    options = Options(
        action=action,
        fps=fps,
        task=task,
        episodes=episodes,
        drop_episodes=drop_episodes or (),
        include_failed=include_failed,
        cameras=[cameras] if isinstance(cameras, str) else cameras,
        video=video,
        depth=depth,
        image_size=image_size,
        codec=codec,
        ee=EeOptions(ee_scale, ee_rot_scale, ee_frame, ee_clip, Path(urdf).expanduser() if urdf else None, ee_link),
        follower=FollowerChoice(load_follower(follower), wn, delay_ms),
        reading=ReadOptions(
            rig=choose_rig(rig, mapping),
            fps=fps,
            config=config,
            task_ids=frozenset(task_ids) if task_ids else None,
            min_rating=min_rating,
            licence=licence and licence.lower(),
            wrench_window=wrench_window,
            fix_kuka_orientation=fix_kuka_orientation,
        ),
        version=version,
        sizes=FileSizes(data_file_mb, video_file_mb, files_per_chunk),
        skip_bad=skip_bad,
    )
    converters = [CONVERTERS[source_format]] if source_format else list(CONVERTERS.values())
    how = Execution(
        workers,
        engine,
        overwrite,
        Appending(_require_sound, CONVERTERS["lerobot"]) if append else None,
        dry_run,
        progress,
    )
    result = run(
        dict(_locate(source, video) for source in sources), Path(output).expanduser(), converters, options, how
    )
    if push and not dry_run:
        try:
            return replace(result, pushed=publishing.push(result.output, push, public=public, progress=progress))
        except Fr3dsError as error:
            raise type(error)(f"{error}\n{result.output} is written; `fr3ds push` publishes it.") from error
    return result


def _locate(source: str | Path, video: bool) -> tuple[Path, str]:
    """A source's path, and its title in the dataset's record of where episodes came from."""
    if is_on_hub(source):
        dataset = open_dataset(source, video)
        return dataset.root, dataset.title
    path = Path(source).expanduser()
    return path, path.resolve().name


def _require_sound(dataset: Path) -> None:
    from fr3ds.commands.validate import validate

    errors = [f for f in validate(dataset, select=["scan", "structure", "tasks"]).findings if f.severity == "error"]
    if errors:
        raise DataError(
            f"Cannot append to {dataset}: {errors[0].message}. `fr3ds convert {dataset} -o FIXED` repairs it first."
        )
