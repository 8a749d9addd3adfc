"""`fr3ds convert`."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from fr3ds.converters import CONVERTERS
from fr3ds.dataset.layout import FileSizes
from fr3ds.errors import UsageError, require_choice, require_range
from fr3ds.follower.parameters import FollowerChoice
from fr3ds.follower.saved import load_follower
from fr3ds.pipeline.options import EeOptions, Options
from fr3ds.pipeline.run import Conversion, Execution, run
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
    overwrite: bool = False,
    skip_bad: bool = False,
    dry_run: bool = False,
    progress: bool = False,
) -> Conversion:
    """Convert raw logs or LeRobot datasets, given as files or folders, into one LeRobot v3.0 dataset.

    The options are those of `fr3ds convert --help`; `source_format` is `--from`, and `mapping` is `--map`.
    The output appears
    whole or not at all, and a call that was interrupted resumes when it is repeated.

    Raises `DataError` for a bad episode and `UsageError` when the conversion cannot run.
    """
    paths = [Path(source).expanduser() for source in ([sources] if isinstance(sources, str | Path) else sources)]
    if not paths:
        raise UsageError("Give at least one file or folder to convert.")
    if source_format is not None:
        require_choice("--from", source_format, CONVERTERS)
    require_range("--workers", workers, 1, 1024)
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
        sizes=FileSizes(data_file_mb, video_file_mb, files_per_chunk),
        skip_bad=skip_bad,
    )
    converters = [CONVERTERS[source_format]] if source_format else list(CONVERTERS.values())
    return run(paths, Path(output).expanduser(), converters, options, Execution(workers, overwrite, dry_run, progress))
