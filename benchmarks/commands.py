"""Every command, as a whole process and as a warm Python call, on inputs of many shapes.

usage: python benchmarks/commands.py [WORD]     only the inputs whose name has this word
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path

import h5py
from measure import FR3DS, compile_bytecode, measure, print_table

import fr3ds
from fr3ds.samples.collector import write_collector_file
from fr3ds.samples.grinding import write_table_episode
from fr3ds.samples.pickles import write_pickle_episode
from fr3ds.samples.teleop import teleoperate

Job = tuple[str, list[Path], dict[str, object]]  # command, arguments, options
ANALYSES = ("validate", "identify", "simulate-filter", "simulate-chunks", "csp spectrum")


def collector(episodes: int, frames: int, **options: object) -> Callable[[Path], object]:
    return lambda root: write_collector_file(
        root / "logs.hdf5", [teleoperate(frames, n) for n in range(episodes)], **options
    )


def six_cameras(root: Path) -> None:
    with h5py.File(collector(4, 150, size=(240, 320))(root), "r+") as file:
        for episode in file["data"].values():
            for number in range(4):
                episode[f"obs/side{number}_rgb"] = episode["obs/agentview_rgb"]


def tables(episodes: int, seconds: float) -> Callable[[Path], object]:
    return lambda root: [write_table_episode(root / f"{n}.csv", seconds, n) for n in range(episodes)]


INPUTS = {  # how to make the logs, and what to run on them beside `convert`
    "tiny: 2 x 60 frames, 2 cameras": (collector(2, 60, size=(48, 64)), "all"),
    "5,000 episodes x 40 frames": (collector(5000, 40, size=None), "all"),
    "one episode of 5 hours": (collector(1, 360_000, size=None), "all"),
    "six cameras, 600 frames at 320x240": (six_cameras, "video"),
    "gzip HDF5, 300 frames x 2 at 640x480": (collector(2, 150, size=(480, 640), compression="gzip"), "video"),
    "depth, 300 frames x 3 at 640x480": (collector(2, 150, size=(480, 640), depth=True), "depth"),
    "pickles, 600 frames x 2 at 640x480": (
        lambda root: [write_pickle_episode(root / str(n), teleoperate(300, n, 30), size=(480, 640)) for n in range(2)],
        "video",
    ),
    "CSV, tiny: 2 x 5 s": (tables(2, 5), "force"),
    "CSV, 2 hours at 100 Hz": (tables(24, 300), "force"),
}


def jobs(kind: str, root: Path) -> Iterator[Job]:
    dataset, output = root / "dataset", {"output": root / "output"}
    yield "convert", [root / "logs"], {"output": dataset} | ({"depth": True} if kind == "depth" else {})
    yield from ((command, [dataset], {}) for command in (ANALYSES if kind == "all" else ANALYSES[:1]))
    yield "report", [dataset], {"output": root / "output.html"}
    if kind == "all":
        yield "csp augment", [dataset], output
        yield "csp divergence", [dataset, dataset], {"chunk": 16}
    if kind == "force":
        yield "fdn spectrum", [dataset], {}
        yield "fdn export", [dataset], output


def main(word: str = "") -> None:
    compile_bytecode("fr3ds", "fr3ds.converters", "fr3ds.validators")
    measure([*FR3DS, "simulate-chunks"])  # fills numba's cache
    rows = []
    for name, (make, kind) in ((name, entry) for name, entry in INPUTS.items() if word in name):
        with tempfile.TemporaryDirectory() as folder:
            make(Path(folder) / "logs")
            for number, (command, arguments, options) in enumerate(jobs(kind, Path(folder))):
                function = reduce(getattr, command.replace("-", "_").split(), fr3ds)
                flags = [part for key, value in options.items() for part in (f"--{key}", value) if part is not True]
                seconds = []
                for _ in range(1 + ("tiny" in name)):  # the first call of each pays for its imports
                    shutil.rmtree(options.get("output", Path(folder) / "none"), ignore_errors=True)
                    start = time.perf_counter()
                    function(*arguments, **options)
                    seconds.append(time.perf_counter() - start)
                shutil.rmtree(options.get("output", Path(folder) / "none"), ignore_errors=True)
                run = measure([*FR3DS, *command.split(), *arguments, *flags])
                rows.append(
                    (name * (number == 0), command, f"{run.seconds:.1f}", f"{seconds[-1]:.2f}", f"{run.peak_mb:.0f}")
                )
    print_table(("input", "command", "process, s", "warm call, s", "peak MB"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
