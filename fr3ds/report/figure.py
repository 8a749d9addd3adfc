"""One look for every plot. matplotlib is imported only when something is drawn."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fr3ds.errors import UsageError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMATS = (".png", ".svg", ".pdf")
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {
    "leader": "#999999",
    "recorded": "#000000",
    "command": "#0072B2",
    "recovered": "#009E73",
    "achieved": "#D55E00",
}
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # users' names stay text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
}


def plot_path(plot: str | Path | None) -> Path | None:
    """Checked before any work is done."""
    if plot is not None and Path(plot).suffix.lower() not in FORMATS:
        raise UsageError(f"--plot {plot} must end in {', '.join(FORMATS)}.")
    return None if plot is None else Path(plot).expanduser()


@contextmanager
def panels(path: Path, count: int, columns: int, size: tuple[float, float]) -> Iterator[list["Axes"]]:
    """Yield `count` axes of `size` inches each, then save the figure."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    columns = min(columns, count)
    rows = -(-count // columns)
    with rc_context(_STYLE):
        figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
        yield [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=130)
