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


def test_only_frankas_get_franka_kinematics(tmp_path, out):
    folder, keys = record(tmp_path, driver="panda"), ("joint_positions", "joint_velocities", "control")
    fr3ds.convert(folder, tmp_path / "one")
    rewrite(folder, lambda frame: {key: np.tile(frame[key], 2) for key in keys})
    result = fr3ds.convert(folder, tmp_path / "two")
    assert result.features["action_ee"]["names"][5:7] == ["left_arm_drz", "right_arm_dx"]
    one = column(tmp_path / "one", "action_ee")
    np.testing.assert_array_equal(column(tmp_path / "two", "action_ee"), one[:, [*range(6), *range(6), 6, 6]])
    rewrite(folder, lambda frame: {key: frame[key][[0, 1, 2, 3, 4, 5, 7]] for key in keys})
    result = fr3ds.convert(folder, out)
    assert result.features["action"]["names"][-1] == "gripper.pos" and "--urdf" in reasons(result)["action_ee"]


def test_the_yams_echo_of_the_command_is_no_state(tmp_path, out):
    folder, commands = record(tmp_path, jitter=0), TELEOP.command[:, 1:].astype(float)
    echoes = np.vstack([np.zeros((1, 7)), commands[:-1]])
    for tick, path in enumerate(sorted(folder.iterdir(), key=lambda path: path.stem)):
        frame = {"joint_positions": echoes[tick], "joint_velocities": (echoes[tick] - echoes[max(tick - 1, 0)]) / 0.01}
        frame |= {"ee_pos_quat": np.zeros(7), "gripper_position": np.zeros(1), "control": commands[tick]}
        path.write_bytes(pickle.dumps(frame))
    result = fr3ds.convert(folder, out)
    assert not {"observation.state", "observation.velocity"} & result.features.keys() and fr3ds.validate(out).ok
    assert "--map state=last_command" in reasons(result)["last_command"]
    assert meta(out, "fr3ds")["features"]["action"]["units"][-1] == "0 closed, 1 open"
    np.testing.assert_array_equal(column(out, "action"), commands)
    fr3ds.convert(folder, out, overwrite=True, mapping={"state": "last_command"})
    np.testing.assert_allclose(column(out, "observation.state"), echoes, atol=1e-5)


@pytest.mark.parametrize("gripper", [np.float64(0.3), np.array([0.3])])
def test_mujocos_quaternions_have_w_first(tmp_path, out, gripper):
    folder = record(tmp_path, jitter=0)
    fr3ds.convert(folder, tmp_path / "real")
    rewrite(folder, lambda f: {"ee_pos_quat": f["ee_pos_quat"][[0, 1, 2, 6, 3, 4, 5]], "gripper_position": gripper})
    fr3ds.convert(folder, out)
    for key in ("observation.ee_pose", "action_ee"):
        np.testing.assert_array_equal(column(out, key), column(tmp_path / "real", key))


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
