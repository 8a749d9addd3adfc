"""Which episodes an append takes for the same, and what it applies to the new ones."""

import shlex
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import AGENT, DATA, cli, column, edit_json, edit_parquet, images, meta, table

import fr3ds
from fr3ds.samples import grinding
from fr3ds.samples.collector import write_collector_file
from fr3ds.samples.images import card, read_card
from fr3ds.samples.teleop import Teleop
from fr3ds.steps import split

RELEASED = Path(__file__).parent / "released"
WRENCH = "observation.wrench"
TARE = '[features.wrench]\naxes = ["y", "-x", "z"]\ntare = true\n[[episodes]]\ntare = [0, 0.5]\n'


def programmed_run(path, torque, rows=200, rate=100):
    times = np.arange(rows) / rate
    path.parent.mkdir(exist_ok=True)
    values = np.column_stack([times, np.sin(times), np.cos(times), torque * np.sin(3 * times), torque + times])
    np.savetxt(path, values, delimiter=",", header="time,q1,q2,tau1,tau2", comments="")
    return path


def rig_file(tmp_path, text):
    (tmp_path / "rig.toml").write_text(text)
    return tmp_path / "rig.toml"


@pytest.mark.parametrize("declared", [True, False])
def test_equal_joints_with_other_torques_are_another_episode(tmp_path, out, declared):
    fr3ds.convert(programmed_run(tmp_path / "monday/run.csv", 1), out)
    if not declared:
        (out / "meta/fr3ds.json").unlink()
    assert fr3ds.convert(programmed_run(tmp_path / "tuesday/run.csv", 2), out, append=True).added == 1
    assert fr3ds.convert([tmp_path / "monday", tmp_path / "tuesday"], out, append=True).added == 0
    assert [column(out, "observation.effort", episode)[0, 1] for episode in (0, 1)] == [1, 2]


def test_a_record_does_not_vouch_for_numbers_that_another_tool_changed(tmp_path, out):
    fr3ds.convert(programmed_run(tmp_path / "run.csv", 1), out)
    with edit_parquet(shutil.copytree(out, tmp_path / "edited") / DATA) as columns:
        columns["observation.effort"] = (2 * np.array(columns["observation.effort"])).tolist()
    assert fr3ds.convert(tmp_path / "edited", out, append=True).added == 1


@pytest.mark.parametrize("options", [{}, {"image_size": 64, "codec": "av1"}])
def test_equal_numbers_with_other_images_are_another_episode(tmp_path, teleops, out, options):
    def scene(name, corner):
        def footage(episode, camera, frames):
            cards = np.array([card(number, 96, 128) for number in range(frames)])
            cards[:, :12, corner : corner + 12] = 20
            return cards

        return write_collector_file(tmp_path / name / "demo.hdf5", teleops[:1], footage=footage)

    fr3ds.convert(scene("left", 20), out, **options)
    assert fr3ds.convert(scene("right", 80), out, append=True).added == 1
    assert fr3ds.convert([tmp_path / "left", tmp_path / "right"], out, append=True).added == 0


def test_the_pieces_of_a_long_episode_are_told_apart(logs, out, monkeypatch):
    monkeypatch.setattr(split, "MAX_VIDEO_S", 2)
    fr3ds.convert(logs, logs.parent / "whole", episodes=[0])
    assert len({origin["fingerprint"] for origin in meta(logs.parent / "whole", "fr3ds")["episodes"]}) == 2
    fr3ds.convert(logs.parent / "whole", out, episodes=[0])
    assert fr3ds.convert(logs, out, episodes=[0], append=True).added == 1
    assert table(out) == table(logs.parent / "whole")


def test_long_pieces_that_share_a_stored_fingerprint_are_told_apart(tmp_path, out):
    for name, torque in (("first", 1), ("second", 2)):
        fr3ds.convert(programmed_run(tmp_path / f"{name}.csv", torque, 2400 + torque, rate=4), tmp_path / name)
        with edit_json(tmp_path / name / "meta/fr3ds.json") as declaration:
            declaration["episodes"] = [{"source": "long.hdf5: data/demo_0", "fingerprint": "0" * 32}]
    assert fr3ds.convert(tmp_path / "second", tmp_path / "first", append=True).added == 1


@pytest.mark.parametrize("options", [{}, {"fps": 20}, {"action": "achieved"}, {"rig": TARE}])
@pytest.mark.parametrize("rows", [40, 150])
def test_a_log_that_has_grown_replaces_its_start(tmp_path, out, options, rows):
    options = options | ({"rig": rig_file(tmp_path, TARE)} if "rig" in options else {})
    paths = [grinding.write_table_episode(tmp_path / f"logs/run_{n}.csv", 3, n) for n in range(4)]
    fr3ds.convert(tmp_path / "logs", tmp_path / "together", **options)
    whole = paths[1].read_text()
    paths[1].write_text("".join(whole.splitlines(keepends=True)[: rows + 1]))
    fr3ds.convert(paths[:3], out, **options)
    (out / "notes.txt").write_text("mine")
    start = shutil.copy(paths[1], tmp_path / "run_1.csv")
    paths[1].write_text(whole)
    result = fr3ds.convert(tmp_path / "logs", out, append=True)
    assert result.episodes == 4 and any("episode 1 was only the start" in note for note in result.notes)
    assert table(out) == table(tmp_path / "together") and (out / "notes.txt").exists()
    assert meta(out, "fr3ds") == meta(tmp_path / "together", "fr3ds")
    assert fr3ds.convert([start, tmp_path / "logs"], out, append=True).added == 0


def test_a_grown_log_with_video_keeps_every_image(tmp_path, teleops, out):
    start = Teleop(teleops[0].command[:30], teleops[0].state[:30], 20)
    fr3ds.convert(write_collector_file(tmp_path / "a.hdf5", [start, teleops[1]]), out)
    assert fr3ds.convert(write_collector_file(tmp_path / "a.hdf5", teleops), out, append=True).episodes == 3
    for episode, teleop in enumerate(teleops):
        assert list(map(read_card, images(out, AGENT, episode))) == list(range(len(teleop.state)))


def test_a_real_log_that_has_grown(outside, tmp_path, out):
    lines = min(outside.glob("panda-logs/*/robot_state.csv")).read_text().splitlines(keepends=True)
    (log := tmp_path / "robot_state.csv").write_text("".join(lines[: len(lines) // 2]))
    fr3ds.convert(log, out, fps=20)
    log.write_text("".join(lines))
    assert fr3ds.convert(log, out, append=True).episodes == 1
    fr3ds.convert(log, tmp_path / "whole", fps=20)
    assert table(out) == table(tmp_path / "whole")


def test_an_append_applies_the_datasets_rig(tmp_path, out):
    paths = [grinding.write_table_episode(tmp_path / f"logs/run_{n}.csv", 2, n) for n in range(3)]
    rig = rig_file(tmp_path, TARE + '[[episodes]]\nmatch = "run_2"\nsplit = "test"')
    fr3ds.convert(paths, tmp_path / "together", rig=rig, mapping={"load": "tau*"})
    fr3ds.convert(paths[:2], out, rig=rig, mapping={"load": "tau*"})
    assert fr3ds.convert(tmp_path / "logs", out, append=True).added == 1
    assert table(out) == table(tmp_path / "together") and meta(out, "fr3ds") == meta(tmp_path / "together", "fr3ds")
    remounted = rig_file(tmp_path, TARE.replace('"y", "-x"', '"-y", "x"').replace("0.5", "0.7"))
    assert fr3ds.convert(paths, out, append=True, rig=remounted, mapping={"load": "tau*"}).added == 0


def test_tared_forces_do_not_join_raw_ones(tmp_path, out):
    paths = [grinding.write_table_episode(tmp_path / f"run_{n}.csv", 2, n) for n in range(2)]
    fr3ds.convert(paths[0], out)
    with pytest.raises(fr3ds.DataError, match=r"no tare and no axes applied, but .* tare of the wrench"):
        fr3ds.convert(paths, out, append=True, rig=rig_file(tmp_path, TARE))


def test_an_episode_marked_bad_since_is_named_with_the_command_that_removes_it(tmp_path, teleops, out):
    fr3ds.convert(write_collector_file(tmp_path / "scene.hdf5", teleops, scene=True, size=None), out)
    with h5py.File(write_collector_file(tmp_path / "scene.hdf5", teleops[1:], scene=True, size=None), "r+") as file:
        file["episode_000"].attrs["quality_status"] = "bad_data"
    result = fr3ds.convert(tmp_path / "scene.hdf5", out, append=True)
    assert not result.left_out and "marked bad_data, but it is episode 1 of the dataset" in result.notes[0]
    cli(*shlex.split(result.notes[1].split("`")[1])[1:], check=True)
    np.testing.assert_array_equal(column(tmp_path / "out-cleaned", "observation.state", 1), teleops[2].state)


def test_records_outlive_an_episode_that_another_tool_added(tmp_path, out):
    paths = [grinding.write_table_episode(tmp_path / f"run_{n}.csv", 2, n) for n in range(4)]
    fr3ds.convert(paths[:3], out, rig=rig_file(tmp_path, '[[episodes]]\nmatch = "run_1"\nsplit = "test"'))
    with edit_json(out / "meta/fr3ds.json") as declaration:
        del declaration["episodes"][2]
    assert fr3ds.convert(paths, out, append=True).added == 1
    records = meta(out, "fr3ds")["episodes"]
    assert records[:2] == declaration["episodes"] and records[1]["split"] == "test" and len(records) == 4


@pytest.mark.parametrize(("name", "source"), [("collector", "pick_demo.hdf5"), ("force", "force")])
def test_a_dataset_of_the_first_release_knows_its_logs(out, name, source):
    shutil.copytree(RELEASED / name, out)
    assert fr3ds.validate(out).ok and fr3ds.convert(RELEASED / "logs" / source, out, append=True).added == 0
    fr3ds.convert(
        RELEASED / "logs" / source, out.parent / "anew", rig=RELEASED / "rig.toml" if name == "force" else None
    )
    stored, anew = ([o["fingerprint"] for o in meta(root, "fr3ds")["episodes"]] for root in (out, out.parent / "anew"))
    assert stored == anew


def test_a_dataset_of_the_first_release_has_new_logs_tared_alike(tmp_path, out):
    shutil.copytree(RELEASED / "force", out)
    log = grinding.write_table_episode(tmp_path / "run_3.csv", 1, 3)
    assert fr3ds.convert(log, out, append=True).added == 1
    raw = np.loadtxt(log, delimiter=",", skiprows=1)[:, -6:]
    np.testing.assert_allclose(column(out, WRENCH, 2)[:, 1], raw[:20, 0].mean() - raw[:, 0], atol=1e-4)
    assert meta(out, "fr3ds")["episodes"][1]["split"] == "test"


@pytest.mark.parametrize("options", [{"image_size": 32}, {"fps": 10}])
def test_a_log_and_its_dataset_are_one_recording_by_any_route(logs, tmp_path, out, options):
    for source in (logs, grinding.write_table_episode(tmp_path / "run.csv", 3, 0))[: 1 + ("fps" in options)]:
        fr3ds.convert(source, tmp_path / "whole", overwrite=True, fps=50 if source != logs else None)
        fr3ds.convert(tmp_path / "whole", out, overwrite=True, **options)
        assert fr3ds.convert(source, out, append=True).added == 0
        fr3ds.convert(source, out, overwrite=True, **options)
        assert fr3ds.convert(tmp_path / "whole", out, append=True).added == 0


def test_a_grown_log_keeps_the_datasets_achieved_action(tmp_path, teleops, out):
    start = Teleop(teleops[1].command[:30], teleops[1].state[:30], 20)
    fr3ds.convert(write_collector_file(tmp_path / "a.hdf5", [teleops[0], start], size=None), out, action="achieved")
    result = fr3ds.convert(
        write_collector_file(tmp_path / "a.hdf5", teleops[:2], size=None), out, append=True, task="other"
    )
    assert result.completed == 1 and fr3ds.validate(out, expect_action="achieved").frames == 109
    assert any("keeps the dataset's task text" in note for note in result.notes)
