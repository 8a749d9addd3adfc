"""Decide from the outlines what one dataset these episodes make: its episodes, rate, cameras and action."""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from statistics import median
from typing import TypeVar

from fr3ds.csp.noise import TeleopNoise
from fr3ds.dataset.layout import V2_VERSION
from fr3ds.dataset.video_encode import DEPTH_CODEC, DEPTH_PIX_FMT, ENCODERS, RGB_PIX_FMT
from fr3ds.episode import DepthScale, ImageFormat
from fr3ds.errors import DataError, UsageError
from fr3ds.follower.parameters import FollowerChoice
from fr3ds.names import AUGMENTED, camera_name
from fr3ds.pipeline.discover import Found
from fr3ds.pipeline.ledger import Ledger
from fr3ds.pipeline.options import EeOptions, Options
from fr3ds.signals.clock import usual_rate
from fr3ds.source import Listing, Outline, ReadOptions
from fr3ds.wording import count, ranges, some

Trait = TypeVar("Trait", bound=Hashable)


@dataclass(frozen=True)
class Recipe:
    """Everything, beside the source, that shapes one converted episode."""

    fps: float
    action: str  # a convention, or "none"
    commanded: str  # how much of the command every episode has: arm, gripper or nothing
    videos: dict[str, ImageFormat]
    square: bool
    task: str | None
    ee: EeOptions
    reading: ReadOptions
    version: str
    noise: tuple[TeleopNoise, int] | None
    follower: FollowerChoice | None  # set when the command is to be recovered


def plan(found: list[Found], options: Options, ledger: Ledger) -> tuple[list[Found], Recipe]:
    kept = _select(found, options, ledger)
    kept = _agree(
        kept,
        lambda o: o.state_names,
        _describe_state,
        "Convert each robot's logs apart, or give each episode's streams a folder of their own",
        ledger,
    )
    kept, action = (kept, AUGMENTED) if options.noise else _choose_action(kept, options.action, ledger)
    kept, fps = _choose_rate(kept, options.fps, action, ledger)
    kept, keys = _choose_cameras(kept, options, ledger)
    videos = {}
    for key in keys:
        kept, videos[key] = _choose_video(kept, key, options, fps, ledger)
    amounts = {item.outline.commanded for item in kept}
    commanded = next(amount for amount in ("nothing", "gripper", "arm") if amount in amounts)
    square, follower = options.image_size is not None, options.follower if options.action == "recovered" else None
    return kept, Recipe(
        fps,
        action,
        commanded,
        videos,
        square,
        options.task,
        options.ee,
        options.reading,
        options.version,
        options.noise,
        follower,
    )


def require_episodes(kept: list[Found], ledger: Ledger) -> list[Found]:
    if not kept:
        reasons = "".join(f"\n  {item.what}: {item.reason}" for item in (ledger.skipped + ledger.left_out)[:8])
        raise DataError(
            f"No episode is left to convert.{reasons}" + "".join(f"\n  {note}" for note in ledger.notes[:8])
        )
    return kept


def unwanted(listing: Listing, include_failed: bool | None) -> str | None:
    """Why the recorder's marks keep an episode out, if they do."""
    outline = listing.outline
    if listing.discarded or outline is None or outline.outcome != "failed":
        return listing.discarded
    kept = outline.keep_if_failed if include_failed is None else include_failed
    return None if kept else "marked failed; --include-failed keeps it"


def _select(found: list[Found], options: Options, ledger: Ledger) -> list[Found]:
    chosen, dropped = (
        set(range(len(found)) if options.episodes is None else options.episodes),
        set(options.drop_episodes),
    )
    if unknown := (chosen | dropped) - set(range(len(found))):
        raise UsageError(
            f"There is no episode {ranges(unknown)}: the sources hold {ranges(range(len(found))) or 'none'}."
        )
    if unchosen := set(range(len(found))) - (chosen - dropped):
        ledger.leave_out(f"episodes {ranges(unchosen)}", "not selected")
    kept = []
    for item in (found[number] for number in sorted(chosen - dropped)):
        if item.in_dataset:
            continue
        if mark := unwanted(item.listing, options.include_failed):
            ledger.leave_out(item.listing.place, mark)
        elif item.listing.outline is None:
            ledger.reject(item.listing.place, str(item.listing.problem))
        else:
            kept.append(item)
    return require_episodes(kept, ledger)


def _keep(kept: list[Found], fault: Callable[[Outline], str | None], way_out: str, ledger: Ledger) -> list[Found]:
    """Turn away the episodes for which `fault` gives a cause."""
    causes = [fault(item.outline) for item in kept]
    for item, cause in zip(kept, causes, strict=True):
        if cause:
            ledger.reject(item.listing.place, cause, way_out)
    return require_episodes([item for item, cause in zip(kept, causes, strict=True) if not cause], ledger)


def _agree(
    kept: list[Found], trait: Callable[[Outline], Trait], describe: Callable[[Trait], str], way_out: str, ledger: Ledger
) -> list[Found]:
    """Turn away the episodes that differ from the most."""
    usual, number = Counter(trait(item.outline) for item in kept).most_common(1)[0]
    others = f"unlike {count(number, 'other episode')} with {describe(usual)}"
    return _keep(
        kept, lambda o: None if trait(o) == usual else f"it has {describe(trait(o))}, {others}", way_out, ledger
    )


def _describe_state(names: tuple[str, ...]) -> str:
    return f"a state of {len(names)} columns ({some(names, 16)})" if names else "no state"


def _natural_action(outline: Outline) -> str:
    if outline.commanded == "arm" and outline.convention not in ("other", AUGMENTED):
        return "command"
    return outline.convention or "achieved"


def _choose_action(kept: list[Found], wanted: str, ledger: Ledger) -> tuple[list[Found], str]:
    natural = {_natural_action(item.outline) for item in kept}
    mixing = "One dataset never mixes conventions: pass --action recovered or --action achieved for every episode"
    if wanted == "auto" and ("command" not in natural or natural - {"command", "achieved"}):
        kept = _agree(kept, _natural_action, lambda convention: f"the action convention '{convention}'", mixing, ledger)
        return kept, _natural_action(kept[0].outline)
    if wanted in ("achieved", "recovered"):
        unfit = "its action is not in the state's coordinates, so the next state cannot replace it"
        return _keep(
            kept,
            lambda o: unfit if o.convention == "other" or not o.state_names else None,
            "Leave out --action",
            ledger,
        ), wanted
    if not any(item.outline.commanded == "arm" for item in kept):
        raise DataError(
            f"{kept[0].listing.path} has no record of the leader's command. "
            "--action recovered estimates it; without --action, what was recorded is used."
        )
    lacking = "it has no record of the leader's command, which other episodes have"
    return _keep(kept, lambda o: None if o.commanded == "arm" else lacking, mixing, ledger), "command"


def _choose_rate(kept: list[Found], wanted: float | None, action: str, ledger: Ledger) -> tuple[list[Found], float]:
    fps = wanted
    if fps is None:
        even = [item for item in kept if not item.outline.uneven]
        usual = Counter(item.outline.rate for item in even).most_common(1)
        fps = usual[0][0] if usual else usual_rate(median(item.outline.rate for item in kept))
        way_out = f"Pass --fps {fps:g} to resample it"
        kept = _keep(
            kept,
            lambda o: None if o.uneven or o.rate == fps else f"it was recorded at {o.rate:g} Hz, others at {fps:g} Hz",
            way_out,
            ledger,
        )
    elif action == "other" and any(item.outline.rate != fps for item in kept):
        raise UsageError(
            "The source's action is not a position (velocities or deltas, perhaps), "
            "so it would mean something else at another rate. Leave out --fps."
        )
    return kept, int(fps) if fps == int(fps) else fps


def _choose_cameras(kept: list[Found], options: Options, ledger: Ledger) -> tuple[list[Found], list[str]]:
    formats = {key: image for item in kept for key, image in item.outline.cameras.items()}
    by_name = {camera_name(key).casefold(): key for key in formats}
    named = []
    for name in options.cameras or ():
        if camera_name(name).casefold() not in by_name:
            raise UsageError(
                f"There is no camera {camera_name(name)!r}. The sources have: {', '.join(map(camera_name, formats)) or 'none'}."
            )
        named.append(by_name[camera_name(name).casefold()])
    kept = _keep(
        kept,
        lambda o: next((f"it has no camera {camera_name(key)}" for key in named if key not in o.cameras), None),
        "Leave that camera out of --cameras",
        ledger,
    )
    # Depth is opt-in for raw logs, but a dataset that has it already keeps it.
    wants_depth = options.depth or all(item.outline.convention is not None for item in kept)
    if options.depth and not any(image.depth for image in formats.values()):
        raise UsageError("--depth was given, but the sources hold no depth images.")
    keys, partial = [], []
    for key, image in formats.items():
        if not options.video:
            ledger.leave_out(key, "--no-video")
        elif image.depth and options.version == V2_VERSION:
            ledger.leave_out(key, "v2.1 has no depth video")
        elif image.depth and not wants_depth and key not in named:
            ledger.leave_out(key, "depth is written only with --depth")
        elif named and key not in named and not (options.depth and key.removesuffix("_depth") in named):
            ledger.leave_out(key, "not in --cameras")
        elif any(key not in item.outline.cameras for item in kept):
            partial.append(key)
        elif not re.fullmatch(r"\w[\w. -]{0,200}", key):
            raise DataError(f"The camera name {key!r} cannot be a folder's name. Leave it out with --cameras.")
        else:
            keys.append(key)
    _offer_cameras(kept, keys, partial, ledger)
    return kept, keys


def _offer_cameras(kept: list[Found], keys: list[str], partial: list[str], ledger: Ledger) -> None:
    """Say what adding each camera that some episodes lack would keep, the commonest first."""
    chosen, having, offers = list(keys), kept, []
    for key in sorted(partial, key=lambda key: -sum(key in item.outline.cameras for item in kept)):
        first = next(item.listing.place for item in kept if key not in item.outline.cameras)
        chosen.append(key)
        having = [item for item in having if key in item.outline.cameras]
        options = f"--cameras {','.join(map(camera_name, chosen))}" + " --skip-bad" * (not ledger.skip_bad)
        offers.append(f"{options} would keep {len(having):,} of {count(len(kept), 'episode')}")
        ledger.leave_out(key, f"missing in some episodes (first {first}); {offers[-1]}")
    if offers and not keys:
        raise UsageError("No camera is in every episode. Pass --no-video, or choose:\n  " + "\n  ".join(offers))


def _choose_video(
    kept: list[Found], key: str, options: Options, fps: float, ledger: Ledger
) -> tuple[list[Found], ImageFormat]:
    if options.image_size is None:
        kept = _agree(
            kept,
            lambda o: (o.cameras[key].width, o.cameras[key].height),
            lambda size: f"{camera_name(key)} images of {size[0]}x{size[1]}",
            "Pass --image-size to make them alike",
            ledger,
        )
    source = Counter(item.outline.cameras[key] for item in kept).most_common(1)[0][0]
    height, width = (options.image_size or side for side in (source.height, source.width))
    unchanged = (height, width) == (source.height, source.width) and all(item.outline.rate == fps for item in kept)
    if (
        unchanged
        and source.codec in ENCODERS
        and source.pix_fmt
        and (source.depth or options.codec in (None, source.codec))
    ):
        return kept, source  # its packets can be copied
    video = ImageFormat(height // 2 * 2, width // 2 * 2, None, options.codec or "h264", RGB_PIX_FMT)
    if (video.height, video.width) != (height, width):
        ledger.leave_out(f"the last row or column of {key}", "video needs an even height and width")
    if source.depth:
        video = replace(video, depth=DepthScale(), codec=DEPTH_CODEC, pix_fmt=DEPTH_PIX_FMT)
    return kept, video
