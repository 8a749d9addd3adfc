"""Check an episode's numbers, and take their fingerprint before any step relabels them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from fr3ds.dataset.identity import fingerprint
from fr3ds.episode import Episode
from fr3ds.pipeline.plan import Step
from fr3ds.schema.groups import Timing


@dataclass(frozen=True)
class Identify(Step):
    on_record = False

    def apply(self, episode: Episode) -> Iterable[Episode]:
        episode.check()
        if "fingerprint" in episode.provenance:
            return [episode]
        # Fingerprints on record were taken without a log's rewards and flags.
        recorded = {
            k: s.values for k, s in episode.signals.items() if s.timing is not Timing.EVENT or not episode.tracks
        }
        return [replace(episode, tracks=()).recording(fingerprint=fingerprint(recorded, recorded))]
