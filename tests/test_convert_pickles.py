import os
import pickle

import numpy as np
import pytest
from helpers import WRIST, column, digests, images, meta, reasons

import fr3ds
from fr3ds.converters import safe_pickle
from fr3ds.samples.images import read_card
from fr3ds.samples.pickles import write_pickle_episode
from fr3ds.samples.teleop import teleoperate

TELEOP = teleoperate(200, 0, fps=50)


def record(tmp_path, **options):
    return write_pickle_episode(tmp_path / "logs/gello/0304_100000", TELEOP, **{"size": None} | options)


def rewrite(folder, change):
    for path in folder.iterdir():
        frame = pickle.loads(path.read_bytes())
        path.write_bytes(pickle.dumps(frame | change(frame)))


def test_an_uneven_clock_lands_on_the_grid(tmp_path, out):
    record(tmp_path, size=(48, 64))
    result = fr3ds.convert(tmp_path / "logs", out, fps=10, task="wave")
    assert (result.frames, result.tasks, result.action) == (40, ["wave"], "command")
    assert [read_card(image) for image in images(out, WRIST, 0)] == list(range(0, 200, 5))
    np.testing.assert_allclose(column(out, "observation.state")[:, :7], TELEOP.state[::5, :7], atol=3e-3)
    for tick, action in enumerate(column(out, "action")):  # the last command sent, never a blend
        assert any((action == TELEOP.command[sent]).all() for sent in (5 * tick, max(5 * tick - 1, 0)))
    np.testing.assert_allclose(np.diff(column(out, "source_time")), 0.1, atol=1e-6)
    assert {"observation.velocity", "observation.ee_pose", "action_ee"} <= result.features.keys()
    assert meta(out, "fr3ds")["episodes"][0]["filters"][0]["cutoff_hz"] == 4


def test_the_panda_drivers_placeholders_and_polarity(tmp_path, out):
    folder = record(tmp_path, driver="panda", jitter=0)
    result = fr3ds.convert(folder, out)
    assert result.fps == 50 and any("inverted" in note for note in result.notes)
    assert "copy of the positions" in reasons(result)["joint_velocities"] and "zeros" in reasons(result)["ee_pos_quat"]
    assert not {"observation.velocity", "observation.ee_pose"} & result.features.keys()
    np.testing.assert_allclose(column(out, "observation.state"), TELEOP.state, atol=1e-5)

    def mended(frame):
        positions = np.append(frame["joint_positions"][:7], 1 - frame["joint_positions"][7])
        return {"joint_positions": positions, "joint_velocities": positions}

    rewrite(folder, mended)
    fr3ds.convert(folder, out, overwrite=True)
    np.testing.assert_allclose(column(out, "observation.state"), TELEOP.state, atol=1e-5)


@pytest.mark.parametrize(
    ("columns", "last"), [([0, 1, 2, 3, 4, 5, 7], "gripper.pos"), ([*range(8)] * 2, "right_gripper.pos")]
)
def test_other_robots_get_no_franka_kinematics(tmp_path, out, columns, last):
    folder = record(tmp_path, driver="panda")
    rewrite(folder, lambda f: {key: f[key][columns] for key in ("joint_positions", "joint_velocities", "control")})
    result = fr3ds.convert(folder, out)
    assert result.features["action"]["names"][-1] == last and "--urdf" in reasons(result)["action_ee"]


def test_a_cut_off_recording_loses_only_its_last_frame(tmp_path, out):
    files = sorted(record(tmp_path, jitter=0).iterdir(), key=lambda path: path.stem)
    files[-1].write_bytes(files[-1].read_bytes()[:100])
    result = fr3ds.convert(tmp_path / "logs", out)
    assert result.frames == 199 and "cut short" in reasons(result)["the last frame"]
    files[50].write_bytes(b"")
    with pytest.raises(fr3ds.DataError, match=files[50].name):
        fr3ds.convert(tmp_path / "logs", out, overwrite=True)


def test_a_long_gap_splits_the_episode(tmp_path, out):
    for path in sorted(record(tmp_path, jitter=0).iterdir(), key=lambda path: path.stem)[60:120]:
        path.unlink()
    result = fr3ds.convert(tmp_path / "logs", out)
    assert np.bincount(column(out, "episode_index")).tolist() == [60, 80]
    assert any("long gap" in note for note in result.notes)


@pytest.mark.parametrize("colon", ["_", "-", "", "\uf03a"])
def test_names_that_lost_their_colons(tmp_path, out, colon):
    folder = record(tmp_path)
    fr3ds.convert(folder, tmp_path / "clean")
    for path in list(folder.iterdir()):
        path.rename(path.with_name(path.name.replace(":", colon)))
    (folder / "._2026-03-04T10:00:00.pkl").write_bytes(b"resource fork")
    fr3ds.convert(folder, out)
    assert digests(out) == digests(tmp_path / "clean")


@pytest.mark.parametrize("position", [0, 70, -1])
def test_a_pickle_that_would_run_code_is_refused(tmp_path, out, position):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    sorted(record(tmp_path).iterdir(), key=lambda path: path.stem)[position].write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(fr3ds.DataError, match="mkdir"):
        fr3ds.convert(tmp_path / "logs", out)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_the_unpickler_reads_numpy_1_and_2(tmp_path, protocol):
    content = {"a": np.arange(6.0).reshape(2, 3).T, "b": np.float32(2), "c": [(1, "x", None)]}
    pickled = pickle.dumps(content, protocol)
    for version in [pickled, pickled.replace(b"numpy._core", b"numpy.core")] if protocol < 4 else [pickled]:
        (tmp_path / "a.pkl").write_bytes(version)
        with (tmp_path / "a.pkl").open("rb") as file:
            np.testing.assert_equal(safe_pickle.load(file), content)
