import random
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from defects import sound_episodes, write_with_fr3ds, write_with_lerobot
from helpers import AGENT, FR3DS, digests, edit_json, images, meta, table

import fr3ds
from fr3ds.pipeline.workspace import Workspace
from fr3ds.samples.collector import write_collector_file
from fr3ds.samples.teleop import teleoperate


@pytest.fixture
def monday(tmp_path, teleops):
    return write_collector_file(tmp_path / "monday.hdf5", teleops[:2], size=(48, 64), depth=True)


@pytest.fixture
def tuesday(tmp_path, teleops):
    """The collector has deleted an episode, renumbered the rest, and recorded another."""
    return write_collector_file(tmp_path / "tuesday.hdf5", teleops[1:], size=(48, 64), depth=True, task="wipe")


@pytest.mark.parametrize(
    "options",
    [{}, {"image_size": 32, "fps": 10, "depth": True}, {"action": "achieved", "ee_scale": 0.05, "ee_clip": True},
     {"action": "recovered", "wn": 12, "video": False}, {"codec": "av1", "image_size": 64, "cameras": ["agent"]}],
)  # fmt: skip
def test_appending_equals_converting_together(monday, tuesday, tmp_path, out, options):
    together = tmp_path / "together"
    fr3ds.convert([monday, tuesday], together, drop_episodes=[2], **options)
    fr3ds.convert(monday, out, append=True, **options)
    before = {path: path.stat().st_ino for path in out.rglob("*.mp4")}
    result = fr3ds.convert(tuesday, out, append=True)
    assert (result.episodes, result.added, result.already_there) == (3, 1, 1)
    assert table(out) == table(together) and before.items() <= {p: p.stat().st_ino for p in out.rglob("*.mp4")}.items()
    assert [meta(out, name) for name in ("stats", "info", "fr3ds")] == [
        meta(together, n) for n in ("stats", "info", "fr3ds")
    ]
    if before:
        np.testing.assert_array_equal(images(out, AGENT, 2), images(together, AGENT, 2))
    before = digests(out)
    assert fr3ds.convert([monday, tuesday], out, append=True).added == 0
    assert digests(out) == before and fr3ds.validate(out).ok and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("written", "options", "message"),
    [
        ({"commands": False}, {}, "has the leader's command, which .*other.hdf5 lacks"),
        ({"size": (60, 80)}, {}, "size of .* is 64x48 in .* but 80x60"),
        ({}, {"fps": 10}, "rate is 20"),
        ({}, {"codec": "av1"}, "codec of .* is h264"),
        ({}, {"cameras": ["wrist"]}, "set of cameras"),
        ({}, {"ee_scale": 0.3}, "action_ee differs: its pos_scale_m is 0.1"),
    ],
)
def test_a_difference_is_named(monday, tmp_path, out, written, options, message):
    fr3ds.convert(monday, out)
    before, other = (
        digests(out),
        write_collector_file(tmp_path / "other.hdf5", [teleoperate(30, 9)], **{"size": (48, 64)} | written),
    )
    with pytest.raises(fr3ds.DataError, match=message):
        fr3ds.convert(other, out, append=True, **options)
    assert digests(out) == before


def test_logs_with_commands_join_a_dataset_recovered_without(tuesday, teleops, tmp_path, out):
    old = write_collector_file(tmp_path / "old.hdf5", teleops[:1], size=None, commands=False)
    fr3ds.convert(old, out, action="recovered")
    fr3ds.convert([old, tuesday], tmp_path / "together", action="recovered", video=False)
    assert fr3ds.convert(tuesday, out, append=True).added == 2 and table(out) == table(tmp_path / "together")


def test_stale_metadata_and_a_second_writer_are_refused(monday, tuesday, out):
    fr3ds.convert(monday, out)
    with Workspace(out).claimed(), pytest.raises(fr3ds.UsageError, match="Another fr3ds"):
        fr3ds.convert(tuesday, out, append=True)
    with edit_json(out / "meta/info.json") as info:
        info["total_episodes"] = 1
    with pytest.raises(fr3ds.DataError, match="total_episodes is 1"):
        fr3ds.convert(tuesday, out, append=True)


def test_an_append_survives_kills(monday, tuesday, tmp_path, out):
    fr3ds.convert(monday, out)
    (out / "notes.txt").write_text("mine")
    calm, old = shutil.copytree(out, tmp_path / "calm"), digests(out)
    start = time.perf_counter()
    subprocess.run([*FR3DS, "convert", tuesday, "-o", calm, "--append"], check=True, capture_output=True)
    seconds, moments = time.perf_counter() - start, random.Random(0)
    for _ in range(4):
        with subprocess.Popen(
            [*FR3DS, "convert", tuesday, "-o", out, "--append"], stdout=subprocess.DEVNULL
        ) as process:
            time.sleep(seconds * moments.uniform(0.6, 0.95))
            process.send_signal(signal.SIGKILL)
        assert not out.exists() or digests(out) in (old, digests(calm))
    fr3ds.convert(tuesday, out, append=True)
    assert digests(out) == digests(calm) and (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("write", [write_with_fr3ds, pytest.param(write_with_lerobot, marks=pytest.mark.lerobot)])
def test_appending_to_another_tools_dataset(tmp_path, write):
    episodes = sound_episodes()
    ours, more = write(tmp_path / "ours", episodes[:2]), write_with_fr3ds(tmp_path / "more", episodes[1:])
    assert fr3ds.convert(more, ours, append=True).added == 2
    assert fr3ds.validate(ours, deep=True).findings == [] and fr3ds.convert(more, ours, append=True).added == 0
    if write is write_with_lerobot:
        from lerobot.datasets import LeRobotDataset

        frames = list(LeRobotDataset("local/test", root=ours))
        np.testing.assert_array_equal([f["action"] for f in frames], np.concatenate([e["action"] for e in episodes]))
        assert np.abs(frames[-1][AGENT].permute(1, 2, 0).numpy() * 255 - episodes[-1][AGENT][-1]).mean() < 6
