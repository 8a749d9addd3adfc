import json
import subprocess
import sys

import cv2
import h5py
import numpy as np
import pytest
from helpers import AGENT, WRIST, column, digests, images, meta, reasons
from hypothesis import given
from hypothesis import strategies as st

import fr3ds
from fr3ds.converters import hdf5_frames
from fr3ds.episode import Framing, Window
from fr3ds.samples.collector import TASK, write_collector_file
from fr3ds.samples.images import read_card
from fr3ds.samples.teleop import teleoperate


def delete(path, *names):
    with h5py.File(path, "r+") as file:
        for name in names:
            del file[name]


def test_numbers_and_frames_equal_the_source(converted, teleops):
    for number, teleop in enumerate(teleops):
        np.testing.assert_array_equal(column(converted, "observation.state", number), teleop.state)
        np.testing.assert_array_equal(column(converted, "action", number), teleop.command)
        for camera in (AGENT, WRIST):
            assert [read_card(image) for image in images(converted, camera, number)] == list(range(len(teleop.state)))
    assert meta(converted, "fr3ds")["action"] == {"convention": "command"}
    assert str(converted.parent) not in (converted / "meta/fr3ds.json").read_text()


def test_achieved_action_is_the_next_state_with_the_commanded_gripper(logs, out, teleops):
    before = digests(logs.parent)
    assert fr3ds.convert(logs, out, action="achieved", video=False).tasks == [TASK]
    action, teleop = column(out, "action", 1), teleops[1]
    np.testing.assert_array_equal(action[:-1, :7], teleop.state[1:, :7])
    np.testing.assert_array_equal(action[-1, :7], teleop.state[-1, :7])
    np.testing.assert_array_equal(action[:, 7], teleop.command[:, 7])
    assert digests(logs.parent) == before


@pytest.mark.parametrize("coding", ["01", "pm1", None])
def test_old_files_get_the_next_state_and_the_gripper_from_actions(tmp_path, out, teleops, coding):
    logs = write_collector_file(tmp_path / "old.hdf5", teleops[2:], size=None, commands=False)
    with h5py.File(logs, "r+") as file:
        episode = file["data/demo_0"]
        del episode.attrs["gripper_action_convention"]
        episode.attrs.update({"gripper_action_convention": coding} if coding else {})
        if coding != "01":
            episode["actions"][:, 7] = episode["actions"][:, 7] * 2 - 1
    assert fr3ds.convert(logs, out).action == "achieved"
    assert 0 < teleops[2].command[:, 7].mean() < 1
    np.testing.assert_array_equal(column(out, "action")[:, 7], teleops[2].command[:, 7])
    assert meta(out, "fr3ds")["action_ee"]["target"] == "achieved"
    with pytest.raises(fr3ds.DataError, match="no record of the leader's command"):
        fr3ds.convert(logs, out, action="command", overwrite=True)


def test_conventions_are_never_mixed(logs, out):
    delete(logs, "data/demo_1/obs/commanded_joint_states")
    with pytest.raises(fr3ds.DataError, match=r"(?s)demo_1.*--action achieved.*--skip-bad"):
        fr3ds.convert(logs, out, video=False)
    assert fr3ds.convert(logs, out, video=False, skip_bad=True).episodes == 2
    result = fr3ds.convert(logs, out, video=False, action="achieved", overwrite=True)
    assert "demo_1" in reasons(result)["observation.commanded_state"]
    assert meta(out, "fr3ds")["action_ee"]["target"] == "achieved"
    assert fr3ds.validate(out).action.by_episode == ["achieved"] * 3


def test_episodes_and_files_sort_by_number(tmp_path, out):
    for name, lengths in (("day10.bin", [40]), ("day9.hdf5", range(10, 22))):
        write_collector_file(tmp_path / "logs" / name, [teleoperate(n, n) for n in lengths], size=None)
    fr3ds.convert(tmp_path / "logs", out)
    assert np.bincount(column(out, "episode_index")).tolist() == [*range(10, 22), 40]


@pytest.mark.parametrize(
    ("scene", "options", "kept"),
    [
        (True, {}, [0]),
        (True, {"include_failed": True}, [0, 1]),
        (False, {}, [0, 1, 2]),
        (False, {"include_failed": False}, [0, 2]),
        (False, {"episodes": [2, 1], "drop_episodes": [1]}, [2]),
    ],
)
def test_selection(tmp_path, out, teleops, scene, options, kept):
    logs = write_collector_file(tmp_path / "logs.hdf5", teleops, scene=scene, size=None)
    with h5py.File(logs, "r+") as file:
        if scene:
            file["episode_001"].attrs["quality_status"] = np.bytes_("Failed ")
            file["episode_002"].attrs["quality_status"] = "retake"
        else:
            file["data/demo_1"].attrs["success"] = np.False_
    result = fr3ds.convert(logs, out, **options)
    assert [int(source[-1]) for source in result.sources] == kept
    assert bool(result.left_out) == (len(kept) < 3)


def test_a_camera_that_one_episode_lacks_is_named_and_never_black(logs, out):
    delete(logs, "data/demo_2/obs/eye_in_hand_rgb")
    result = fr3ds.convert(logs, out)
    assert WRIST not in result.features and "demo_2" in reasons(result)[WRIST]
    result = fr3ds.convert(logs, out, cameras=["Agent", "wrist"], skip_bad=True, overwrite=True)
    assert WRIST in result.features and result.episodes == 2
    with pytest.raises(fr3ds.UsageError, match="The sources have: agent"):
        fr3ds.convert(logs, out, cameras=["top"], overwrite=True)


@pytest.mark.parametrize(
    ("framing", "size", "expected"),
    [
        (Framing(), (480, 640), (0, 80, 480, 480)),
        (Framing(zoom=1.2), (480, 640), (40, 120, 400, 400)),
        (Framing(x=31), (480, 640), (0, 111, 480, 480)),
        (Framing(zoom=2, x=40, y=-20), (120, 160), (25, 60, 60, 60)),
        (Framing(x=500, y=500), (480, 640), (0, 160, 480, 480)),
        (Framing(zoom=2, x=31), (256, 256), (0, 0, 256, 256)),
    ],
)
def test_framing(framing, size, expected):
    assert framing.square(*size) == expected


def test_square_images_are_the_framed_area_resize(tmp_path, out):
    noise = np.random.default_rng(0).integers(0, 256, (12, 16, 3), dtype=np.uint8)
    picture = cv2.resize(noise, (320, 240), interpolation=cv2.INTER_CUBIC)
    logs = write_collector_file(tmp_path / "a.hdf5", [teleoperate(4, 0)] * 2, footage=lambda e, c, n: [picture] * n)
    with h5py.File(logs, "r+") as file:
        file["data/demo_1"].attrs["crop_params"] = json.dumps({"wrist": {"zoom": 1.2, "x": -40, "y": 0}})
    fr3ds.convert(logs, out, image_size=128)
    for episode, crop in enumerate((picture[:, 56:296], picture[20:220, 40:240])):
        assert cv2.PSNR(images(out, WRIST, episode)[0], cv2.resize(crop, (128, 128), interpolation=cv2.INTER_AREA)) > 30


@given(
    chunks=st.none() | st.tuples(st.integers(1, 11), st.integers(1, 14), st.integers(1, 18), st.integers(1, 3)),
    storage=st.sampled_from(
        [
            {},
            {"compression": "lzf"},
            {"compression": "gzip", "shuffle": True},
            {"compression": "lzf", "fletcher32": True},
        ]
    ),
    dtype=st.sampled_from(["u1", "<u2", ">u2"]),
    buffer=st.sampled_from([1, 3000, 2**20]),
    frames=st.sets(st.integers(0, 10), min_size=1),
    corner=st.tuples(st.integers(0, 8), st.integers(0, 9)),
)
def test_chunk_reader_equals_h5py(tmp_path_factory, chunks, storage, dtype, buffer, frames, corner):
    shape = (11, 14, 18, 3) if dtype == "u1" else (11, 14, 18)
    data = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape).astype(dtype)
    data[:, :7] = 7  # some chunks compress, and others are stored raw
    path, window = tmp_path_factory.mktemp("chunks") / "a.h5", Window(*corner, 6, 9)
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=data, chunks=chunks and chunks[: len(shape)], **storage)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hdf5_frames, "BUFFER_BYTES", buffer)
        read = list(hdf5_frames.read_frames(path, "a", np.array(sorted(frames)), window))
    np.testing.assert_array_equal(read, [window.cut(data[number]) for number in sorted(frames)])


def test_libero_and_robomimic(tmp_path, teleops):
    state, random = teleops[0].state, np.random.default_rng(0)
    actions = np.hstack([random.uniform(-1, 1, (len(state), 6)), teleops[0].command[:, 7:] * 2 - 1])
    for joints, fingers, camera in (
        ("joint_states", "gripper_states", "eye_in_hand_rgb"),
        ("robot0_joint_pos", "robot0_gripper_qpos", "robot0_eye_in_hand_image"),
    ):
        with h5py.File(tmp_path / "sim.hdf5", "w") as file:
            file.create_group("data").attrs["env_args"] = json.dumps({"env_kwargs": {"robots": ["Panda"]}})
            episode = file.create_group("data/demo_0")
            episode["actions"], episode[f"obs/{joints}"] = actions, state[:, :7].astype(float)
            episode[f"obs/{fingers}"] = np.full((len(state), 2), [0.04, -0.04])
            episode[f"obs/{camera}"] = np.zeros((len(state), 32, 32, 3), np.uint8)
        result = fr3ds.convert(tmp_path / "sim.hdf5", tmp_path / joints)
        assert result.action == "achieved" and WRIST in result.features
        np.testing.assert_allclose(column(tmp_path / joints, "source_action"), actions, atol=1e-6)
        np.testing.assert_array_equal(column(tmp_path / joints, "action")[:, 7], teleops[0].command[:, 7])
        assert fr3ds.validate(tmp_path / joints, expect_action="achieved").ok


def test_rate_comes_from_timestamps_and_other_rates_need_fps(tmp_path, out):
    write_collector_file(tmp_path / "logs/a.hdf5", [teleoperate(60, n, fps=30) for n in (0, 1)], size=(48, 64))
    assert fr3ds.convert(tmp_path / "logs", out, dry_run=True).fps == 30
    write_collector_file(tmp_path / "logs/b.hdf5", [teleoperate(41, 2)], size=(48, 64))
    with pytest.raises(fr3ds.DataError, match=r"(?s)b\.hdf5.*20 Hz.*--fps 30"):
        fr3ds.convert(tmp_path / "logs", out)
    fr3ds.convert(tmp_path / "logs", out, fps=10, action="achieved")
    assert [read_card(image) for image in images(out, AGENT, 0)] == list(range(0, 60, 3))
    assert fr3ds.validate(out).action.next_state_difference == 0


def _shorten(episode):
    kept = episode["obs/agentview_rgb"][:-1]
    del episode["obs/agentview_rgb"]
    episode["obs/agentview_rgb"] = kept


def _never_written(episode):
    shape = episode["obs/agentview_rgb"].shape
    del episode["obs/agentview_rgb"]
    episode.create_dataset("obs/agentview_rgb", shape, "u1", compression="lzf")


def _huge(episode):
    del episode["obs/joint_states"]
    episode.create_dataset("obs/joint_states", (10**11, 7), "f4", chunks=(10, 7))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda e: e["obs/joint_states"].__setitem__((5, 2), np.nan), "NaN or infinity at frame 5"),
        (lambda e: e["obs/ee_states"].__setitem__((5, 4), np.nan), "NaN or infinity at frame 5"),
        (lambda e: e["obs"].pop("joint_states"), "no obs/joint_states"),
        (lambda e: e["obs/agentview_rgb"].id.write_direct_chunk((0, 0, 0, 0), b"\xff" * 9), "agentview_rgb"),
        (lambda e: e.attrs.create("crop_params", "{"), "crop_params"),
        (_shorten, "has 47 frames"),
        (_never_written, "not all there"),
        (_huge, "the limit is"),
    ],
)
def test_a_bad_episode_stops_the_run_unless_skipped(logs, out, damage, cause):
    with h5py.File(logs, "r+") as file:
        damage(file["data/demo_1"])
    with pytest.raises(fr3ds.DataError, match=rf"(?s)pick_demo.hdf5: data/demo_1: .*{cause}.*--skip-bad"):
        fr3ds.convert(logs, out)
    assert not out.exists()
    result = fr3ds.convert(logs, out, skip_bad=True)
    assert result.episodes == 2 and "demo_1" in result.skipped[0].what and cause in result.skipped[0].reason


@pytest.mark.parametrize(("scene", "member"), [(False, "data/demo_1"), (True, "episode_001")])
def test_an_episode_that_cannot_be_opened_does_not_hide_its_neighbours(tmp_path, teleops, out, scene, member):
    logs = write_collector_file(tmp_path / "logs.hdf5", teleops, scene=scene, size=None)
    delete(logs, member)
    with h5py.File(logs, "r+") as file:
        file[member] = h5py.SoftLink("/lost")
    result = fr3ds.convert(logs, out, video=False, skip_bad=True)
    assert result.episodes == 2 and member in result.skipped[0].what


@pytest.mark.parametrize("keep", [0, 5000])
def test_a_truncated_file_is_not_passed_over(logs, out, keep):
    logs.with_name("cut.hdf5").write_bytes(logs.read_bytes()[:keep])
    with pytest.raises(fr3ds.DataError, match=r"cut\.hdf5: not a whole HDF5 file"):
        fr3ds.convert(logs.parent, out)


def test_a_file_that_the_collector_holds_open(logs, out):
    script = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script, logs], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        with pytest.raises(fr3ds.DataError, match="stop the collector"):
            fr3ds.convert(logs, out)
        writer.communicate(b"\n")


def test_the_case_study_is_reproduced(outside, out):
    source = outside / "collector/pick_demo.hdf5"
    for frame, name in (("base", "actions_world_cmd"), ("ee", "actions_ee")):
        options = {"ee_scale": 0.05, "ee_clip": True, "ee_frame": frame}
        fr3ds.convert(source, out, action="achieved", video=False, overwrite=True, **options)
        with h5py.File(source) as file:
            theirs = np.vstack([file[f"data/demo_{n}/{name}"] for n in range(4)])
        np.testing.assert_allclose(column(out, "action_ee"), theirs, atol=1e-4)
    report = fr3ds.validate(out)
    assert report.action.next_state_difference == 0
    assert report.ee_saturation.frames_by_episode == [0, 37, 30, 25]
    efficiency = {run.action: run.efficiency for run in fr3ds.simulate_chunks(out, horizon=10).runs}
    assert efficiency == pytest.approx({"achieved": 0.66, "command": 1.0}, abs=0.01)
    fr3ds.convert(source, out, video=False, overwrite=True, ee_scale=report.ee_saturation.suggested_scale_m)
    assert not any(fr3ds.validate(out).ee_saturation.by_episode)
