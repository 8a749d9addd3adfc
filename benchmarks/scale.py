"""What grows with a dataset: assembling many episodes, appending one, and chunking a million frames."""

import sys
import tempfile
from pathlib import Path

from measure import FR3DS, compile_bytecode, measure, print_table

import fr3ds
from fr3ds.pipeline import run
from fr3ds.samples.collector import write_collector_file
from fr3ds.samples.teleop import teleoperate


def assemble(logs: str, output: str, copies: str) -> None:
    """Convert one short episode, and assemble a dataset of so many copies of its part."""
    convert_episodes = run.convert_episodes
    run.convert_episodes = lambda *arguments: (convert_episodes(*arguments)[0] * int(copies), 0)
    fr3ds.convert(logs, output)


def chunk(dataset: str) -> None:
    chunks = fr3ds.csp.load_chunks(dataset, 32, relative=True)
    for batch in chunks.batches():
        fr3ds.csp.split(batch.actions, 8, chunks.arm)


def main() -> None:
    compile_bytecode("fr3ds", "fr3ds.converters", "fr3ds.validators")
    with tempfile.TemporaryDirectory() as folder:
        root, runs = Path(folder), {}
        short = write_collector_file(root / "short.hdf5", [teleoperate(20, 0)], size=None)
        for copies in (10_000, 100_000):
            runs[f"assemble {copies:,} episodes of 20 frames"] = measure(
                [sys.executable, __file__, "assemble", short, root / str(copies), copies]
            )
        old, new = (write_collector_file(root / f"{n}.hdf5", [teleoperate(164, n)], size=(240, 320)) for n in (1, 2))
        measure([sys.executable, __file__, "assemble", old, root / "thousand", 1000])
        runs["convert one episode, 164 frames x 2 cameras"] = measure([*FR3DS, "convert", new, "-o", root / "one"])
        runs["append it to 1,000 such episodes"] = measure(
            [*FR3DS, "convert", new, "-o", root / "thousand", "--append"]
        )
        long = write_collector_file(root / "long.hdf5", [teleoperate(10_000, n) for n in range(100)], size=None)
        fr3ds.convert(long, root / "million")
        runs["chunks and DCT of a million frames"] = measure([sys.executable, __file__, "chunk", root / "million"])
    rows = [(name, f"{r.seconds:.1f} s", f"{r.peak_mb:.0f} MB") for name, r in runs.items()]
    print_table(("job", "time", "peak memory"), rows)


if __name__ == "__main__":
    globals()[sys.argv[1] if sys.argv[1:] else "main"](*sys.argv[2:])
