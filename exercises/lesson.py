"""What the exercises share: their command line, and a figure that is saved at the end."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

import fr3ds


@contextmanager
def lesson(question: str | None, panels: int = 1) -> Iterator[tuple[Path | None, list[Axes]]]:
    """Print the question, and yield the dataset that the user named (or None) with axes to draw on."""
    parser = argparse.ArgumentParser(description=question)
    parser.add_argument("dataset", nargs="?", type=Path, help="a LeRobot dataset (default: the synthetic sample)")
    parser.add_argument("--plot", type=Path, default=f"{Path(parser.prog).stem}.png", help="where the picture goes")
    arguments = parser.parse_args()
    print(f"Question: {question}\nData: {arguments.dataset or 'the built-in synthetic sample'}")
    figure = Figure((8, 1 + 2.5 * panels), layout="constrained")
    try:
        yield arguments.dataset, [figure.add_subplot(panels, 1, row + 1) for row in range(panels)]
    except fr3ds.Fr3dsError as error:
        parser.exit(error.exit_status, f"Error: {error}\n")
    figure.savefig(arguments.plot, dpi=130)
    print(f"Plot: {arguments.plot}")
