"""Write one dataset of the finished parts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fr3ds.dataset import layout
from fr3ds.dataset.info import write_json
from fr3ds.dataset.ownership import file_digest
from fr3ds.dataset.write import Earlier, FinishedEpisode, write_dataset
from fr3ds.pipeline.options import Output
from fr3ds.pipeline.part import Part
from fr3ds.pipeline.plan import Plan
from fr3ds.pipeline.survey import Contents


def assemble(root: Path, parts: Sequence[Part], contents: Contents, plan: Plan, advance: Callable[[int], None]) -> None:
    def episodes() -> Iterator[FinishedEpisode]:
        for part in parts:
            for episode, arrays in part.contents():
                clips = {key: replace(c, path=str(part.folder / c.path)) for key, c in episode.clips.items()}
                histograms = {key: arrays[key] for key in clips}
                yield FinishedEpisode(
                    arrays, episode.tasks, clips, histograms, episode.splits, episode.fields, episode.listed_tasks
                )
            advance(1)

    output, earlier = plan.options[Output], plan.existing.earlier() if plan.existing else Earlier()
    write_dataset(
        root,
        episodes(),
        contents.features,
        plan.fps,
        contents.robot,
        output.sizes,
        output.version,
        earlier,
        contents.extras,
    )
    names = (*contents.carried.write(root), layout.MODALITY)
    written = {name: file_digest(root / name) for name in names if (root / name).exists()}
    write_json(
        root / layout.DECLARATION, contents.declaration | {"side_files": written} if written else contents.declaration
    )
