"""`fr3ds identify`."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

from fr3ds.episode import LeftOut
from fr3ds.follower.demonstrations import load_demonstrations
from fr3ds.follower.identify import JointFit, fit_follower
from fr3ds.follower.saved import doubt_about, follower_from, save_follower
from fr3ds.views.figure import plot_path


@dataclass(frozen=True)
class Identification:
    dataset: str
    fps: float
    joints: list[JointFit]
    verdict: str
    left_out: list[LeftOut]


def identify(
    dataset: str | Path | None = None, *, save: str | Path | None = None, plot: str | Path | None = None
) -> Identification:
    """Fit the follower's filter to a dataset's commands and states, or to the built-in sample.

    `save` writes the parameters as a file for `follower=`. Raises `DataError` if the data cannot identify a filter.
    """
    picture = plot_path(plot)
    shown = load_demonstrations(dataset)
    fits = fit_follower(shown)
    entries = [vars(fit) for fit in fits]
    if save is not None:
        save_follower(Path(save).expanduser(), entries)
    if picture:
        from fr3ds.views.follower_plots import plot_fit

        plot_fit(picture, shown, follower_from({"joints": entries}, ""))
    return Identification(shown.source, shown.fps, fits, _verdict(fits, shown.fps), shown.left_out)


def _verdict(fits: list[JointFit], fps: float) -> str:
    doubt = doubt_about([vars(fit) for fit in fits])
    good = [fit for fit in fits if fit.fit == "good"]
    if not good:
        return f"The filter does not describe this follower: {doubt}, so figures simulated with it are rough."
    lag = median(fit.lag_ticks or 0 for fit in good)
    gain = median((fit.baseline_error or 0) / max(fit.rms_error or 0, 1e-300) for fit in good)
    return (
        f"The state trails the command by {lag:.1f} ticks ({lag / fps * 1000:.0f} ms), and the filter predicts "
        f"unseen motion {float(f'{gain:.2g}'):,g} times better than no model" + (f"; {doubt}." if doubt else ".")
    )
