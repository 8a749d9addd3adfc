"""Take a sensor's offset out, as measured in a window without load."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from fr3ds.episode import Episode
from fr3ds.errors import DataError
from fr3ds.pipeline.plan import Step


@dataclass(frozen=True)
class Tare(Step):
    """The windows are the rig's, and count from the moment at which every stream has begun."""

    def apply(self, episode: Episode) -> Iterable[Episode]:
        if not any(track.tares for track in episode.tracks):
            return [episode]
        start = max(track.times[0] for track in episode.tracks if track.signals)
        applied, tracks = dict(episode.provenance.get("applied", {})), []
        for track in episode.tracks:
            signals = dict(track.signals)
            for key, (begin, end) in track.tares.items():
                inside = (track.times >= start + begin) & (track.times < start + end)
                if not inside.any():
                    raise DataError(
                        f"{track.name} has no samples in the tare window of {begin:g} to {end:g} s. "
                        "Give this episode another window in a rig file"
                    )
                offset, feature = signals[key].values[inside].mean(axis=0), key.removeprefix("observation.")
                signals[key] = replace(signals[key], values=signals[key].values - offset)
                applied[feature] = applied.get(feature, {}) | {
                    "tare": {"window_s": (begin, end), "offset": offset.tolist()}
                }
                episode = episode.noting(f"the rig's tare: applied to the {feature}")
            tracks.append(replace(track, signals=signals))
        return [replace(episode, tracks=tuple(tracks)).recording(applied=applied)]
