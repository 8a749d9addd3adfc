"""`fr3ds fdn evaluate`."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fr3ds.arrays import Array
from fr3ds.episode import LeftOut
from fr3ds.errors import DataError, needing_extra
from fr3ds.fdn import metrics
from fr3ds.fdn.feed import FedEpisode, Feed
from fr3ds.fdn.recordings import load_recordings
from fr3ds.fdn.run import Record, finished_run
from fr3ds.progress import progress_bar
from fr3ds.views.figure import plot_path

BATCH_SIZE = 128
DELAYS = 10  # evenly over the horizon
CHANNELS = {"force": slice(0, 3), "torque": slice(3, 6), "all": slice(0, 6)}

Prediction = tuple[Array, Array | None]  # mean and deviation, each (windows, delays, 6)


@dataclass(frozen=True)
class Score:
    model: str  # fdn, gaussian, linear or mean
    delay_ms: float | None  # None: the mean over the horizon
    channels: str  # force in N, torque in N m, or all
    wrmse: float
    prmse: float
    crps: float


@dataclass(frozen=True)
class Evaluation:
    dataset: str
    episodes: list[int]
    scores: list[Score]
    left_out: list[LeftOut]


def evaluate(
    run: str | Path,
    dataset: str | Path,
    *,
    plot: str | Path | None = None,
    device: str = "auto",
    progress: bool = False,
) -> Evaluation:
    """Score a run and its baselines, by delay, on the dataset's episodes that it was not trained on."""
    picture, (folder, record) = plot_path(plot), finished_run(run)
    if (fps := load_recordings(dataset).fps) != record.fps:
        raise DataError(
            f"{dataset} is at {fps:g} fps but the run at {record.fps:g}. Convert its logs with --fps {record.fps:g}."
        )
    with closing(Feed(dataset, record.config, scale=record.scale)) as feed:
        episodes = _unseen(feed, record, str(dataset))
        with needing_extra("fdn"):
            from fr3ds.fdn import training

        models = training.load_models(folder, record).to(training.choose_device(device))
        delays = np.unique(np.ceil(np.arange(1, DELAYS + 1) * feed.horizon / DELAYS - 1e-9).astype(int))
        sums: dict[str, Any] = defaultdict(float)  # by model: (delays, 3, 6), weighted by windows
        total, plotted = len(feed.windows_of(episodes)), np.empty(0)
        with progress_bar("Evaluating", total, progress) as advance:
            for episode in episodes:
                truth, predictions = _predict(feed, episode, models, record, delays, advance)
                mean, std = predictions["fdn"]
                if episode is episodes[0] and std is not None:
                    plotted = np.stack([truth, mean, std])[:, :, 0]
                for name, prediction in predictions.items():
                    sums[name] += _squares(truth, prediction, feed) * len(truth) / total
    milliseconds = (1000 * delays / feed.fps).round(1).tolist()
    scores = [score for name, table in sums.items() for score in _scores(name, table, milliseconds)]
    if picture:
        from fr3ds.views.force_plots import plot_evaluation

        plot_evaluation(picture, episodes[0].episode, plotted, feed.fps, [vars(score) for score in scores])
    return Evaluation(str(dataset), [episode.episode for episode in episodes], scores, feed.left_out)


def _unseen(feed: Feed, record: Record, name: str) -> list[FedEpisode]:
    if "actuation" in record.config.inputs and not feed.has_actuation:
        raise DataError(
            f"The run uses the actuation, and {name} has no observation.effort. Convert it with --map effort=COLUMNS."
        )
    seen = set(record.trained_on)
    if not (episodes := [episode for episode in feed.episodes if episode.fingerprint not in seen]):
        raise DataError(f"The run was trained on every episode of {name}. Give a dataset with other episodes.")
    return episodes


def _predict(
    feed: Feed, episode: FedEpisode, models: Any, record: Record, delays: Array, advance: Callable[[int], None]
) -> tuple[Array, dict[str, Prediction]]:
    """The episode rebuilt from step d of every window, for each delay d, in N and N m."""
    import torch

    from fr3ds.fdn.network import Predictor

    windows, device = feed.windows_of([episode]), next(models.parameters()).device
    truths, latest, outputs = [], [], defaultdict(list)
    for first in range(0, len(windows), BATCH_SIZE):
        batch = windows[np.arange(first, min(first + BATCH_SIZE, len(windows)))]
        truths.append(batch.wrench[:, delays - 1])
        latest.append(batch.inputs[:, -1].copy())
        with torch.inference_mode():
            for name, network in models.items():
                pair = Predictor(network)(
                    torch.from_numpy(batch.inputs).to(device), torch.from_numpy(batch.mask).to(device)
                )
                outputs[name].append(torch.stack(pair).cpu().numpy()[:, :, delays - 1])
        advance(len(batch.inputs))
    truth, scale, weights = np.concatenate(truths), record.scale, np.array(record.linear)
    predictions: dict[str, Prediction] = {}
    for name, parts in outputs.items():
        mean, std = np.concatenate(parts, axis=1)
        predictions[name] = (scale.wrench(mean), std * scale.std[-6:])
    linear = (np.concatenate(latest) @ weights[:-1] + weights[-1])[:, None] + 0 * truth
    return scale.wrench(truth), predictions | {
        "linear": (scale.wrench(linear), None),
        "mean": (scale.wrench(0 * truth), None),
    }


def _squares(truth: Array, prediction: Prediction, feed: Feed) -> Array:
    """(delays, 3, 6): wRMSE and pRMSE squared, and CRPS, so that all three average."""
    flat, mean, std = (part if part is None else part.reshape(len(truth), -1) for part in (truth, *prediction))
    assert flat is not None and mean is not None
    band = (feed.fps, feed.config.trend_hz)
    table = [
        metrics.wrmse(flat, mean, std, *band) ** 2,
        metrics.prmse(flat, mean, *band) ** 2,
        metrics.crps(flat, mean, std),
    ]
    return np.reshape(table, (3, -1, 6)).transpose(1, 0, 2)


def _scores(model: str, table: Array, milliseconds: list[float]) -> list[Score]:
    scores = []
    for channels, columns in CHANNELS.items():
        values = table[:, :, columns].mean(axis=2) ** [0.5, 0.5, 1]
        rows = zip([*milliseconds, None], [*values.tolist(), values.mean(axis=0).tolist()], strict=True)
        scores += [Score(model, delay, channels, *row) for delay, row in rows]
    return scores
