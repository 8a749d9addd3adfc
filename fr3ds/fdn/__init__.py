"""FDN (Lee et al., arXiv 2604.12905): estimate the next second of the wrench from proprioception."""

from typing import TYPE_CHECKING

from fr3ds.lazy import lazy_names

if TYPE_CHECKING:
    from fr3ds.commands.fdn_evaluate import evaluate
    from fr3ds.commands.fdn_export import export
    from fr3ds.commands.fdn_spectrum import spectrum
    from fr3ds.commands.fdn_train import train
    from fr3ds.fdn import filters, metrics
    from fr3ds.fdn.config import Config
    from fr3ds.fdn.estimator import Estimator
    from fr3ds.fdn.feed import Feed
    from fr3ds.fdn.recordings import load_recordings

__all__ = [
    "Config",
    "Estimator",
    "Feed",
    "evaluate",
    "export",
    "filters",
    "load_recordings",
    "metrics",
    "spectrum",
    "train",
]
__getattr__ = lazy_names(
    __name__,
    {name: f"commands.fdn_{name}" for name in ("evaluate", "export", "spectrum", "train")}
    | {name: f"fdn.{name.lower()}" for name in ("Config", "Estimator", "Feed", "filters", "metrics")}
    | {"load_recordings": "fdn.recordings"},
)
