"""Time a whole process, and print a table."""

import compileall
import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

FR3DS = [sys.executable, "-m", "fr3ds"]

# A child inherits its parent's peak memory, so a small process in between does the measuring.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
open(sys.argv[1], "w").write(f"{time.perf_counter() - start} {usage.ru_maxrss} {os.waitstatus_to_exitcode(status)}")
"""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_mb: float  # of the largest process
    status: int
    output: str


def compile_bytecode(*packages: str) -> None:
    """So that no contender pays for compiling, whatever the machine's settings."""
    for package in packages:
        spec = importlib.util.find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            compileall.compile_dir(folder, quiet=2)


def warm(path: Path) -> None:
    """Read the input, so that every contender finds it in the page cache."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as stream:
            while stream.read(2**24):
                pass


def measure(command: Sequence[object], check: bool = True) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder) / "record"
        launch = [sys.executable, "-S", "-c", _LAUNCHER, str(record), *map(str, command)]
        done = subprocess.run(
            launch, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"}, check=True
        )
        seconds, peak, status = record.read_text().split()
    if check and int(status):
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    return Measurement(
        float(seconds), int(peak) / (2**20 if sys.platform == "darwin" else 2**10), int(status), done.stdout
    )


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
