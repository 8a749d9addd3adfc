"""The validator beside its peers: which planted defects each one catches, and how fast it is.

usage: python benchmarks/validate.py PEERS_BIN [--only catches|speed]

PEERS_BIN is the bin folder of an environment with lerobot-doctor, trajlens, kalanos[all] and deepen-grade[lerobot].
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from measure import FR3DS, compile_bytecode, measure, print_table, warm

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from defects import DEFECTS, build, sound_episodes, write_with_lerobot
from helpers import write_motion

from fr3ds.samples.teleop import teleoperate

# Each peer's command, and the flags that make it check the most.
PEERS = {
    "lerobot-doctor": (["lerobot-doctor", "check"], ["--json"]),
    "trajlens": (["trajlens", "lint"], ["--json", "--deep"]),
    "kalanos": (["kalanos", "grade"], ["--json", "--full-frame-scan"]),
    "deepen-grade": (["deepen", "grade"], ["--json"]),
}
PATIENCE_S = 60
BAD = re.compile("warn|fail|error|critical|major|minor|high|medium", re.IGNORECASE)


def complaints(command: list[object], root: Path) -> tuple[int, set[str]]:
    """The exit status, and everything in the JSON report that is graded as a warning or worse, without its numbers."""
    run = measure([*command, root], check=False)
    found = set()

    def walk(node: object) -> None:
        if isinstance(node, dict):
            if any(BAD.match(str(node.get(key))) for key in ("severity", "status", "level")):
                texts = [value for value in node.values() if isinstance(value, str)]
                found.add(re.sub(r"[-+\d.e]*\d", "", " ".join(texts).replace(str(root), "").replace(root.name, "")))
            node = list(node.values())
        for child in node if isinstance(node, list) else ():
            walk(child)

    try:
        walk(json.loads(run.output))
    except ValueError:
        found.add("no report")
    return run.status, found


def catches(peers: Path, folder: Path) -> None:
    """A peer catches a defect if it says anything that it does not say of the sound dataset, or even crashes."""
    commands = {name: [peers / command[0], *command[1:], *flags] for name, (command, flags) in PEERS.items()}
    sound = write_with_lerobot(folder / "sound", sound_episodes())
    roots = [build(name, folder / f"case{n}", sound, write_with_lerobot) for n, name in enumerate(DEFECTS)]
    columns, alarms = {}, {}
    with ThreadPoolExecutor(2) as threads:
        reports = threads.map(lambda root: measure([*FR3DS, "validate", root, "--json"], False), [sound, *roots])
        first, *others = ({finding["check"] for finding in json.loads(run.output)["findings"]} for run in reports)
        columns["fr3ds"] = [check in checks for check, checks in zip(DEFECTS.values(), others, strict=True)]
        alarms["fr3ds"] = len(first)
        for name, command in commands.items():
            (status, usual), *results = threads.map(complaints, [command] * (1 + len(roots)), [sound, *roots])
            columns[name] = [code > status or bool(found - usual) for code, found in results]
            alarms[name] = len(usual)
    rows = [
        [name.replace("_", " "), *("yes" if column[n] else "" for column in columns.values())]
        for n, name in enumerate(DEFECTS)
    ]
    rows.append([f"**caught, of {len(DEFECTS)}**", *map(sum, columns.values())])
    rows.append(["**kinds of complaint about the sound dataset**", *alarms.values()])
    print_table(("defect", *columns), rows)


def speed(peers: Path, folder: Path) -> None:
    rows = []
    for scale in (1, 10):
        teleops = [teleoperate(3300, seed, fps=100) for seed in range(120)] * scale
        noise = np.random.default_rng(0).normal
        root = write_motion(
            folder / f"speed{scale}",
            [t.state + noise(0, 1e-5, t.state.shape) for t in teleops],
            [t.command for t in teleops],
            fps=100,
            observation__wrench=[noise(size=(3300, 6)) for _ in teleops],
            observation__effort=[noise(size=(3300, 14)) for _ in teleops],
        )
        contenders = {"fr3ds": [*FR3DS, "validate"]}
        contenders |= {
            name: ["timeout", PATIENCE_S, peers / command[0], *command[1:]]
            for name, (command, _) in PEERS.items()
            if scale == 1
        }
        ours = 0.0
        for name, command in contenders.items():
            warm(root)
            runs = [measure([*command, root], check=name == "fr3ds")]
            runs += [measure([*command, root], check=False) for _ in range(2 * (runs[0].seconds < 10))]
            run = min(runs, key=lambda run: run.seconds)
            ours = ours or run.seconds
            figures = (f"{run.seconds:.2f} s", f"{run.seconds / ours:.1f}x", f"{run.peak_mb:.0f} MB")
            figures = (f"stopped at {PATIENCE_S} s", f"over {figures[1]}", "") if run.seconds >= PATIENCE_S else figures
            rows.append((name, f"{396_000 * scale:,}", *figures))
    print_table(("validator", "frames of 36 channels", "time", "vs fr3ds", "peak memory"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--only", choices=("catches", "speed"))
    arguments = parser.parse_args()
    compile_bytecode("fr3ds", "fr3ds.converters", "fr3ds.validators")
    subprocess.run([arguments.peers / "python", "-m", "compileall", "-qq", arguments.peers.parent / "lib"], check=False)
    with tempfile.TemporaryDirectory() as folder:
        for part in (catches, speed):
            if arguments.only in (None, part.__name__):
                part(arguments.peers, Path(folder))


if __name__ == "__main__":
    main()
