"""Whatever a source holds is in the output, or is named under "Left out"."""

import json
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import AGENT, DATA, cli, column, edit_json, edit_parquet, images, meta, reasons, table, write_motion
from hypothesis import given
from hypothesis import strategies as st
from test_identity import RELEASED, rig_file

import fr3ds
from fr3ds.dataset.depth import millimetre_by_code
from fr3ds.episode import DepthScale, Episode, Signal, one_task
from fr3ds.pipeline import spool
from fr3ds.samples.grinding import write_table_episode
from fr3ds.schema.groups import Timing
from fr3ds.signals.resample import resample

STATE = "observation.state"
JOINTS = [f"joint{number}.pos" for number in range(1, 8)]


def split_of(root):
    splits = {name: range(*map(int, text.split(":"))) for name, text in meta(root, "info")["splits"].items()}
    return [
        next(name for name, span in splits.items() if n in span) for n in range(meta(root, "info")["total_episodes"])
    ]


def arm_dataset(root, teleops, scale=1.0, order=range(7), splits=None):
    order, names = list(order), [JOINTS[n] for n in order]
    states, commands = ([scale * getattr(t, part)[:, order] for t in teleops] for part in ("state", "command"))
    write_motion(root, states, commands, names={STATE: names, "action": names})
    with edit_json(root / "meta/info.json") as info:
        info["splits"] = splits or info["splits"]
    return root


def test_splits_are_renumbered_with_their_episodes(tmp_path, teleops, out):
    first = arm_dataset(tmp_path / "first", teleops, splits={"train": "0:2", "val": "2:3"})
    second = arm_dataset(tmp_path / "second", teleops, 0.9, splits={"val": "0:1", "train": "1:3"})
    fr3ds.convert([first, second], out, drop_episodes=[0])
    assert split_of(out) == ["train"] * 3 + ["val"] * 2
    for episode, expected in ((3, teleops[2].state), (4, 0.9 * teleops[0].state)):
        np.testing.assert_array_equal(column(out, STATE, episode), expected[:, :7])
    fr3ds.convert(arm_dataset(tmp_path / "third", teleops[:1], 0.8), out, append=True)
    assert meta(out, "info")["splits"] == {"train": "0:3,5:6", "val": "3:5"}
    fr3ds.convert(out, tmp_path / "again")
    assert table(tmp_path / "again") == table(out)


def test_sources_are_joined_by_the_names_of_their_columns(tmp_path, teleops, out):
    straight = arm_dataset(tmp_path / "straight", teleops[:1])
    fr3ds.convert([straight, arm_dataset(tmp_path / "mixed", teleops[1:2], order=[3, 0, 6, 1, 2, 5, 4])], out)
    fr3ds.convert(arm_dataset(tmp_path / "backward", teleops, order=range(6, -1, -1)), out, append=True)
    np.testing.assert_array_equal(column(out, "action"), np.vstack([teleop.command[:, :7] for teleop in teleops]))


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize("raw", [False, True])
def test_radians_do_not_join_degrees(tmp_path, teleops, out, append, raw):
    radians, degrees = (
        arm_dataset(tmp_path / "rad", teleops[:1]),
        arm_dataset(tmp_path / "deg", teleops[1:], 180 / np.pi),
    )
    if raw:
        header = ",".join(["t", *(f"q{n}" for n in range(7)), *(f"q_cmd_{n}" for n in range(7))])
        rows = np.column_stack([np.arange(61) / 20, teleops[0].state[:, :7], teleops[0].command[:, :7]])
        np.savetxt(radians := tmp_path / "log.csv", rows, delimiter=",", header=header, comments="")
    if append:
        fr3ds.convert(radians, out)
    with pytest.raises(fr3ds.DataError, match=r"the unit of arm is rad in .* but deg"):
        fr3ds.convert(degrees if append else [radians, degrees], out, append=append)


def test_side_files_follow_their_episodes_or_are_named(converted, tmp_path, out):
    source = shutil.copytree(converted, tmp_path / "source")
    (source / "scores").mkdir()
    rows = table(source).select(["index", "episode_index", "frame_index"])
    pq.write_table(rows.append_column("joint", pa.array(column(source, STATE)[:, 0])), source / "scores/first.parquet")
    texts = {"LICENSE": "free", "meta/rig.json": '{"height": 1}', "meta/labels.json": '{"episode 0": "good"}'}
    for name, text in texts.items():
        (source / name).write_text(text)
    (source / "secret.txt").symlink_to(shutil.copy(source / "LICENSE", tmp_path))
    assert list(reasons(fr3ds.convert(source, out))) == ["secret.txt"]
    assert all((out / name).read_bytes() == (source / name).read_bytes() for name in (*texts, "scores/first.parquet"))
    result = fr3ds.convert(source, out, drop_episodes=[0], overwrite=True)
    assert "meta/labels.json" in reasons(result) and not (out / "meta/labels.json").exists()
    scores = pq.read_table(out / "scores/first.parquet")
    assert scores.select(rows.column_names).to_pydict() == table(out).select(rows.column_names).to_pydict()
    assert scores["joint"].to_pylist() == column(out, STATE)[:, 0].tolist() and (out / "meta/rig.json").exists()
    assert "scores/first.parquet" in reasons(fr3ds.convert(source, out, fps=10, overwrite=True))


def test_a_carried_side_file_is_not_published(hub, converted, tmp_path, out):
    (shutil.copytree(converted, tmp_path / "source") / "operators.txt").write_text("private")
    assert "operators.txt" not in fr3ds.convert(tmp_path / "source", out, push="lab/pick").pushed.uploaded


@given(st.integers(5, 60), st.integers(2, 60), st.integers(0, 59))
def test_an_event_survives_any_rate_once(rate, fps, frame):
    reward, done = np.eye(61, dtype=np.float32)[:, [frame]] * -2, np.arange(61)[:, None] == 60
    signals = {"reward": Signal(reward, timing=Timing.EVENT), "done": Signal(done, timing=Timing.EVENT)}
    (moved,) = resample(Episode(rate, signals, one_task("", 61)), np.arange(61) / rate, fps)
    assert moved.signals["done"].values[:, 0].tolist() == [False] * (len(moved) - 1) + [True]
    (tick,) = np.flatnonzero(moved.signals["reward"].values)
    assert moved.signals["reward"].values[tick] == -2 and 0 <= frame / rate - tick / fps + 1e-6 < 1 / fps + 1e-6


def test_thinning_keeps_the_last_frames_reward(cases, out):
    fr3ds.convert(cases / "downsample-loses-done", out, fps=10)
    for episode in range(3):
        assert column(out, "next.done", episode).tolist() == [False] * 19 + [True]
        assert (
            column(out, "next.reward", episode).sum()
            == column(cases / "downsample-loses-done", "next.reward", episode).sum()
            > 0
        )


def test_robomimics_rewards_and_split(cases, out):
    result = fr3ds.convert(cases / "robomimic-mask-split", out)
    assert split_of(out) == ["train", "train", "valid"] and "obs/object" in reasons(result)
    with h5py.File(cases / "robomimic-mask-split/low_dim.hdf5") as file:
        for episode, demo in enumerate(file[f"data/demo_{number}"] for number in (0, 2, 1)):
            np.testing.assert_allclose(column(out, STATE, episode)[:, :7], demo["obs/robot0_joint_pos"], atol=1e-6)
            np.testing.assert_array_equal(column(out, "next.reward", episode), demo["rewards"])
            np.testing.assert_array_equal(column(out, "next.done", episode), demo["dones"])


@pytest.mark.parametrize("options", [{}, {"episodes": [1, 3]}, {"output_format": "v2.1"}, {"fps": 10, "video": False}])
def test_annotations_keep_their_text_and_groups_stay(outside, out, options):
    source = outside / "gr1-v20"
    result = fr3ds.convert(source, out, **options)
    if (out / "meta/tasks.jsonl").exists():
        texts = [json.loads(line)["task"] for line in (out / "meta/tasks.jsonl").read_text().splitlines()]
    else:
        texts = pq.read_table(out / "meta/tasks.parquet")["task"].to_pylist()
    old = [json.loads(line)["task"] for line in (source / "meta/tasks.jsonl").read_text().splitlines()]
    for episode, number in enumerate(options.get("episodes", range(5))):
        for key in ("annotation.human.action.task_description", "annotation.human.validity", "task_index"):
            assert {texts[n] for n in column(out, key, episode)} == {old[n] for n in column(source, key, number)}
    assert (
        meta(out, "modality")["state"] == meta(source, "modality")["state"]
        and len(meta(out, "modality")["action"]) == 8
    )
    assert "observation.images.egoview" in reasons(result) and fr3ds.validate(out).ok


def test_nested_names_come_through_and_every_column_becomes_the_next_state(outside, out):
    source = outside / "g1-v21"
    fr3ds.convert(source, out, video=False, action="achieved", episodes=range(4))
    assert meta(out, "info")["features"]["action"]["names"] == meta(source, "info")["features"]["action"]["names"][0]
    np.testing.assert_array_equal(column(out, "action", 2)[:-1], column(source, STATE, 2)[1:])
    np.testing.assert_array_equal(column(out, "observation.commanded_state", 2), column(source, "action", 2))
    assert fr3ds.validate(out).action.next_state_difference == 0


def test_a_key_per_quantity_with_binary_columns(outside, tmp_path, out):
    source = outside / "split-keys-v21"
    assert fr3ds.convert(source, out, video=False, output_format="v2.1").action == "command"
    ours, theirs = table(out), table(source)
    for key in theirs.column_names:
        assert np.ravel(ours[key].to_pylist()).tolist() == np.ravel(theirs[key].to_pylist()).tolist(), key
    rows = [[json.loads(line) for line in (root / "meta/episodes.jsonl").open()] for root in (out, source)]
    assert rows[0] == rows[1] and meta(out, "modality")["action"] == meta(source, "modality")["action"]
    assert fr3ds.validate(out).ok
    fr3ds.convert(source, tmp_path / "achieved", video=False, action="achieved")
    np.testing.assert_array_equal(
        column(tmp_path / "achieved", "action.joints", 1)[:-1], column(source, "state.joints", 1)[1:]
    )
    assert fr3ds.validate(tmp_path / "achieved", expect_action="achieved").ok
    assert fr3ds.convert(tmp_path / "achieved", tmp_path / "back").action == "command"
    for key in ("action.joints", "action.eef_position", "action.eef_quaternion"):
        np.testing.assert_array_equal(column(tmp_path / "back", key), column(source, key))


def test_a_fault_in_an_episode_that_was_not_selected_stops_nothing(converted, logs, tmp_path, out):
    source = shutil.copytree(converted, tmp_path / "source")
    with edit_parquet(source / DATA) as rows:
        rows["action"][70][0], rows["task_index"][71], rows[STATE][72] = float("nan"), 99, None
    assert fr3ds.convert(source, out, drop_episodes=[1]).episodes == 2
    logs.with_name("z.hdf5").write_bytes(b"cut short")
    assert str(logs.with_name("z.hdf5")) in reasons(fr3ds.convert(logs.parent, out, episodes=[1], overwrite=True))


def test_depth_has_no_unit_until_the_user_states_one(logs, tmp_path, out):
    key = f"{AGENT}_depth"
    (note,) = (note for note in fr3ds.convert(logs, out, depth=True).notes if "no unit is claimed" in note)
    assert "depth_unit" not in meta(out, "info")["features"][key]["info"]
    fr3ds.convert(logs, out, depth=True, overwrite=True, mapping=note.split("'")[-2].replace("[mm]", "[0.1 mm]"))
    assert meta(out, "info")["features"][key]["info"]["depth_unit"] == "mm"
    depth = millimetre_by_code(DepthScale())[images(out, key, 0, "gray12le")[0]]
    np.testing.assert_allclose(depth[0], (400 + 4 * np.arange(64)) / 10, atol=0.5)


def test_a_rate_that_the_log_does_not_state(logs, teleops, out):
    assert any("20 Hz is assumed" in note for note in fr3ds.convert(logs, out, dry_run=True).notes)
    assert fr3ds.convert(logs, out, recorded_fps=30, episodes=[0]).fps == 30
    fr3ds.convert(logs, out, append=True)
    np.testing.assert_array_equal(column(out, STATE, 2), teleops[2].state)


def test_map_and_rig_files_serve_every_format(logs, teleops, tmp_path, out):
    with h5py.File(logs, "r+") as file:
        for episode in file["data"].values():
            episode["obs/angles"] = np.degrees(episode["obs"].pop("joint_states")[()])
            episode["obs/ft"] = np.ones((len(episode["actions"]), 6)) * np.arange(len(episode["actions"]))[:, None]
    rig = '[features.wrench]\ncolumns = "obs/ft"\ntare = [0, 0.12]\n[[episodes]]\nmatch = "demo_1"\ntask = "wipe"'
    cli(
        "convert",
        logs,
        "-o",
        out,
        "--rig",
        rig_file(tmp_path, rig),
        "--map",
        "state=obs/angles[deg]",
        "--map",
        "camera.top=obs/agentview_rgb",
        check=True,
    )
    np.testing.assert_allclose(column(out, STATE, 1), teleops[1].state, atol=1e-6)
    assert (
        column(out, "observation.wrench", 1)[0, 0] == -1 and "observation.images.top" in meta(out, "info")["features"]
    )
    assert table(out, "meta/episodes")["tasks"].to_pylist()[1] == ["wipe"]


def test_each_table_is_read_once_and_may_wait_on_disk(tmp_path, out, monkeypatch):
    from fr3ds.converters import table_text

    paths = [write_table_episode(tmp_path / f"logs/{number}.csv", 1, number) for number in range(3)]
    fr3ds.convert(tmp_path / "logs", tmp_path / "from memory")
    parsed, read_csv = [], table_text.arrow_csv.read_csv
    monkeypatch.setattr(table_text.arrow_csv, "read_csv", lambda *given: parsed.append(1) or read_csv(*given))
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    fr3ds.convert(tmp_path / "logs", out, workers=2)
    assert len(parsed) == len(paths) and table(out) == table(tmp_path / "from memory") and not list(tmp_path.glob(".*"))


def test_files_of_the_first_release_open_and_grow(teleops, tmp_path, out):
    from fr3ds.samples.collector import write_collector_file

    shutil.copytree(RELEASED / "collector", out)
    assert (
        fr3ds.convert(write_collector_file(tmp_path / "new.hdf5", teleops, size=(16, 16)), out, append=True).added == 3
    )
    assert fr3ds.validate(out, expect_action="command").ok and fr3ds.validate(RELEASED / "collector-v21").ok
    assert fr3ds.convert(RELEASED / "collector-v21", tmp_path / "v3").frames == 24
    assert fr3ds.simulate_chunks(out, follower=RELEASED / "follower.json").runs


@pytest.mark.lerobot
@pytest.mark.parametrize("seed", range(4))
def test_whatever_lerobot_wrote_is_found_again(tmp_path, out, seed):
    from lerobot.datasets import LeRobotDataset, scores

    random, source = np.random.default_rng(seed), tmp_path / "source"
    sides = [("",), ("left_", "right_")][seed % 2]
    parts = [f"joint{n}.pos" for n in range(1, random.integers(6, 9))]
    parts += [["gripper.pos"], [f"hand_{finger}.pos" for finger in ("thumb", "index", "ring")]][seed // 2]
    names = {
        key: random.permutation([side + part for side in sides for part in parts]).tolist() for key in (STATE, "action")
    }
    features = {key: {"dtype": "float32", "shape": (len(own),), "names": own} for key, own in names.items()}
    extra = {
        "next.reward": ("float32", (1,)),
        "next.done": ("bool", (1,)),
        "touch": ("int64", (2, 3)),
        "note": ("string", (1,)),
    }
    features |= {key: {"dtype": dtype, "shape": shape, "names": None} for key, (dtype, shape) in extra.items()}
    features[AGENT] = {"dtype": "video", "shape": (64, 64, 3), "names": ["height", "width", "channels"]}
    dataset = LeRobotDataset.create("local/random", 10, features, root=source, robot_type="anything")
    for episode in range(4):
        frames = random.integers(12, 20)
        motion = {
            name: np.cumsum(random.normal(0, 0.02, frames + 2)).astype(np.float32) for name in sorted(names[STATE])
        }
        for tick in range(frames):
            frame = {STATE: np.array([motion[name][tick] for name in names[STATE]])}
            frame["action"] = np.array([motion[name][tick + 2] + np.float32(1e-3) for name in names["action"]])
            frame |= {"next.reward": random.random(1, np.float32), "next.done": np.array([tick == frames - 1])}
            frame |= {"touch": random.integers(9, size=(2, 3)), "note": f"note {tick}", "task": f"task {episode % 3}"}
            dataset.add_frame(frame | {AGENT: np.full((64, 64, 3), 10 * tick, np.uint8)})
        dataset.save_episode()
    dataset.finalize()
    writer = scores.ScoreWriter(LeRobotDataset("local/random", root=source), "progress", info={})
    for episode in range(4):
        writer.write_episode(episode, [0, 5], {"value": [episode, episode + 0.5]})
    writer.finalize()
    held_out = int(random.integers(2, 4))
    with edit_json(source / "meta/info.json") as info:
        info |= {"splits": {"train": f"0:{held_out}", "val": f"{held_out}:4"}, "station": {"room": seed}}
    with edit_parquet(next(source.glob("meta/episodes/*/*"))) as rows:
        rows["success"] = [True, False, False, True]
    (source / "meta/calibration.json").write_text('{"height": 1.2}')
    kept = [[0, 1, 2, 3], [0, 2, 3], [1, 3], [0, 1, 2, 3]][seed]

    result = fr3ds.convert(source, out, episodes=kept)
    assert [item for item in result.left_out if item.reason != "not selected"] == [] and fr3ds.validate(out).ok
    before, after = LeRobotDataset("local/random", root=source, episodes=kept), LeRobotDataset("local/out", root=out)
    assert len(before) == len(after) and all(meta(out, "info")["features"][key]["names"] == names[key] for key in names)
    for old, new in zip(before, after, strict=True):
        for key in (*features, "task", "frame_index"):
            np.testing.assert_array_equal(new[key], old[key])
    assert split_of(out) == ["train" if episode < held_out else "val" for episode in kept]
    assert table(out, "meta/episodes")["success"].to_pylist() == [rows["success"][episode] for episode in kept]
    assert meta(out, "info")["station"] == {"room": seed} and meta(out, "calibration") == {"height": 1.2}
    carried = pq.read_table(out / "scores/progress.parquet").to_pydict()
    assert carried["value"] == [episode + half for episode in kept for half in (0, 0.5)]
    assert [after[index]["frame_index"] for index in carried["index"]] == [0, 5] * len(kept)
    sizes = sorted(len(group.columns) for group in fr3ds.inspect(out).groups if group.feature == "action")
    assert sizes == sorted([len(parts) - 1 - 2 * (seed // 2), 1 + 2 * (seed // 2)] * len(sides))


def test_a_rig_for_raw_logs_does_not_relabel_a_dataset(tmp_path, out):
    logs = [write_table_episode(tmp_path / f"run_{number}.csv", 1, number) for number in range(2)]
    fr3ds.convert(logs[1], tmp_path / "theirs", rig=rig_file(tmp_path, 'licence = "cc-by-nc-4.0"'))
    fr3ds.convert(logs[0], out, rig=rig_file(tmp_path, 'licence = "mit"'))
    fr3ds.convert(tmp_path / "theirs", out, append=True)
    assert [origin["licence"] for origin in meta(out, "fr3ds")["episodes"]] == ["mit", "cc-by-nc-4.0"]
    with pytest.raises(fr3ds.UsageError, match="about raw logs"):
        fr3ds.convert(out, tmp_path / "tared", rig=rig_file(tmp_path, "[features.wrench]\ntare = [0, 0.5]"))
    groups = '[[groups]]\nfeature = "observation.state"\nname = "boom"\ncolumns = "0-2"'
    fr3ds.convert(out, tmp_path / "regrouped", rig=rig_file(tmp_path, groups))
    assert "boom" in [group.name for group in fr3ds.inspect(tmp_path / "regrouped").groups]
    assert meta(tmp_path / "regrouped", "fr3ds")["reading"] == meta(out, "fr3ds")["reading"]


def test_columns_that_are_undeclared_or_missing(converted, tmp_path, out):
    source = shutil.copytree(converted, tmp_path / "source")
    with edit_parquet(source / DATA) as rows:
        rows["next.done"], rows["remark"] = [n == 60 for n in rows["index"]], ["fine"] * len(rows["index"])
        del rows["task_index"], rows["timestamp"], rows["index"]
    assert list(reasons(fr3ds.convert(source, out))) == ["remark"] and fr3ds.validate(out).ok
    assert np.flatnonzero(column(out, "next.done")).tolist() == [60]
    assert table(out).drop_columns("next.done").to_pydict() == table(converted).to_pydict()


def test_an_unused_task_and_a_second_encoding_are_named(converted, tmp_path, out):
    with edit_parquet(shutil.copytree(converted, tmp_path / "source") / "meta/tasks.parquet") as rows:
        rows["task_index"].append(1), rows["task"].append("spare")
    result = fr3ds.convert(tmp_path / "source", out, episodes=[0], image_size=32)
    assert "the task 'spare'" in reasons(result) and any("encoded anew" in note for note in result.notes)


def test_an_achieved_hand_stays_achieved_at_another_rate(tmp_path, teleops, out):
    names = dict.fromkeys((STATE, "action"), (*JOINTS[:4], "hand_thumb", "hand_index", "hand_ring"))
    state = teleops[0].state[:, :7]
    action = np.hstack([teleops[0].command[:, :4], np.vstack([state[1:], state[-1:]])[:, 4:]])
    fr3ds.convert(write_motion(tmp_path / "source", [state], [action], names=names), out, fps=10)
    np.testing.assert_array_equal(column(out, "action")[:-1, 4:], column(out, STATE)[1:, 4:])
    np.testing.assert_array_equal(column(out, "action")[:, :4], action[::2, :4])
