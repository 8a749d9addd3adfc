import inspect
import json
import subprocess
import sys
from functools import reduce

import pytest
from helpers import cli
from typer.testing import CliRunner

import fr3ds
from fr3ds.cli.app import app
from fr3ds.cli.convert import with_options

COMMANDS = {
    f"{group} {command.callback.__name__}".strip(): command.callback
    for group, commands in [("", app), *((group.name, group.typer_instance) for group in app.registered_groups)]
    for command in commands.registered_commands
} | {"convert": with_options()}


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_demo_shows_the_stutter(tmp_path):
    done = cli("demo", tmp_path / "데모 폴더")
    assert done.returncode == 0, done.stderr
    rows = {tuple(line.replace("sync", "").split()[:3]) for line in done.stdout.splitlines()}
    assert ("command", "10", "1.00") in rows and {("achieved", "10", f"0.6{n}") for n in (5, 6, 7)} & rows
    assert run("demo", tmp_path / "데모 폴더").exit_code == 2


def test_help_imports_nothing_heavy():
    script = "import sys, fr3ds.cli.app; print({'numpy', 'pyarrow', 'av', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_and_a_function_with_its_options(name):
    assert f"Example: fr3ds {name.replace('_', '-')}" in run(*name.replace("_", "-").split(), "--help").stdout
    options = {option.removeprefix("no_") for option in inspect.signature(COMMANDS[name]).parameters} - {
        "as_json",
        "by_episode",
    }
    assert options == set(inspect.signature(reduce(getattr, name.split(), fr3ds)).parameters) - {"progress"}


def test_json_and_exit_status(logs, out):
    done = run(
        "convert", logs, "-o", out, "--episodes", "0, 1 - 2", "--cameras", "wrist", "--action", "achieved", "--json"
    )
    assert (done.exit_code, json.loads(done.stdout)["frames"]) == (0, 184)
    report = json.loads(run("validate", out, "--json").stdout)
    assert report["ok"] and report["action"]["convention"] == "achieved" and report["action"]["lag_ticks"] == 1
    assert {"check", "severity", "message", "fix", "episodes"} <= report["findings"][0].keys()
    assert len(report["ee_saturation"]["by_episode"]) == 3
    runs = json.loads(run("simulate-chunks", out, "--horizon", 10, "--horizon", 5, "--json").stdout)["runs"]
    assert {(r["action"], r["horizon"], r["executor"]) for r in runs} == {
        (action, horizon, "sync") for action in ("achieved", "command") for horizon in (5, 10)
    }
    assert (
        run("validate", out, "--strict").exit_code == run("validate", out, "--expect-action", "command").exit_code == 1
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--action leader", "Choose from: auto, command"),
        ("--from rosbag", "Choose from: lerobot"),
        ("--from gello", "Found no logs"),
        ("--image-size 223", "use 224"),
        ("--fps nan", "--fps must be between"),
        ("--episodes 7", "no episode 7"),
        ("--episodes 2-1", "like 0-9,12"),
        ("--urdf absent.urdf", "is not a file"),
        ("--min-rating 0", "--min-rating does not apply"),
        ("--no-video --depth", "cannot go with"),
    ],
)
def test_wrong_options_name_the_way_out(logs, out, options, message):
    done = run("convert", logs, "-o", out, *options.split())
    assert done.exit_code == 2 and message in done.stderr
    assert list(out.parent.iterdir()) == [logs.parent]


def test_users_text_stays_text(logs, out):
    odd = logs.rename(logs.with_name("[red]\x1b[2J.hdf5"))
    done = run(
        "convert", odd.parent, "-o", out, "--no-video", "--exclude-failed", "--episodes", "0", "--task", "[b]\x1b[2J"
    )
    assert "[b]\\x1b[2J" in done.stdout and "\x1b" not in done.stdout
