import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import DATA, column, edit_parquet, meta, write_motion
from hypothesis import given
from hypothesis import strategies as st

import fr3ds
from fr3ds import JointFilter, respond
from fr3ds.follower.executor import locate
from fr3ds.follower.parameters import CASE_STUDY
from fr3ds.follower.recover import recover_commands
from fr3ds.samples.collector import write_collector_file
from fr3ds.samples.teleop import teleoperate
from fr3ds.signals.motion import next_state

LIMITS = {"wn": 10, "v_max": 1, "a_max": 4, "j_max": 3000}
EXERCISES = sorted(Path(__file__).parents[1].glob("exercises/[0-9]*.py"))


@pytest.fixture(scope="module")
def ramp(tmp_path_factory):
    command = np.outer(np.arange(3000) / 20, [0.2, -0.1])
    return write_motion(tmp_path_factory.mktemp("ramp"), [respond([CASE_STUDY] * 2, command, 20)], [command])


@pytest.mark.parametrize(
    ("horizon", "efficiency", "lag", "ensembled"),
    [(50, 0.930, 3.49, 51 / 58), (15, 0.768, 3.47, 0.696), (10, 0.665, 3.35, 0.611), (5, 0.476, 2.62, 0.462)],
)
def test_the_ramp_table(ramp, horizon, efficiency, lag, ensembled):
    """The expected values come from an independent prototype; ensembling has the closed form (H+1)/(H+8)."""
    runs = fr3ds.simulate_chunks(
        ramp, horizon=horizon, executor=["sync", "ensemble", "overlap"], ensemble_decay=0, **LIMITS
    ).runs
    assert (runs[0].efficiency, runs[2].efficiency) == pytest.approx((efficiency, ensembled), abs=0.01)
    assert (runs[0].lag_steps, runs[0].regression_steps) == pytest.approx((lag, lag - 1), abs=0.05)
    assert (runs[0].backward_fraction, runs[2].backward_fraction) == (1, 0)
    assert runs[0].slowdown * runs[0].efficiency == pytest.approx(1)
    for run in runs[1::2]:
        assert (run.action, run.efficiency, run.backward_fraction) == ("command", pytest.approx(1, abs=1e-3), 0)


@pytest.mark.parametrize(("gap", "efficiency"), [(33, 0.625), (66, 0.590)])
def test_a_blocking_gap_costs_time_and_an_overlapped_one_does_not(ramp, gap, efficiency):
    blocked, _, _, overlapped = fr3ds.simulate_chunks(ramp, gap_ms=gap, executor=["sync", "overlap"], **LIMITS).runs
    assert (blocked.efficiency, overlapped.efficiency) == pytest.approx((efficiency, 1), abs=0.01)


@given(st.floats(5, 30), st.floats(0, 100))
def test_the_lag_of_long_chunks_is_the_closed_form(ramp, wn, delay_ms):
    achieved = fr3ds.simulate_chunks(ramp, horizon=100, wn=wn, delay_ms=delay_ms).runs[0]
    lag = (2 / wn + delay_ms / 1000) * 20 - 0.5
    assert achieved.lag_steps == pytest.approx(lag, abs=0.06)
    overlapped = fr3ds.simulate_chunks(ramp, horizon=100, wn=wn, delay_ms=delay_ms, executor="overlap").runs[0]
    assert overlapped.efficiency == pytest.approx(1 - lag / 98, abs=0.01)


def test_the_phase_in_a_pause_is_the_latest_and_never_past_the_last_command():
    path = np.array([[0.0], [1], [2], [2], [2], [3]])
    assert [locate(path, np.array([x]), 0.0, high, 0.0) for x, high in ((0.5, 5.0), (2, 5.0), (2, 3.0), (3, 4.5))] == [
        0.5,
        4,
        3,
        4.5,
    ]


def test_long_noisy_pauses_do_not_stall_the_policy(tmp_path):
    moving = teleoperate(100, 0).command[:, :7]
    command = np.vstack([moving[[0] * 200], moving, moving[[-1] * 600], moving[::-1]])
    state = respond([CASE_STUDY] * 7, command, 20) + np.random.default_rng(0).normal(0, 3e-4, command.shape)
    achieved, recovered = fr3ds.simulate_chunks(write_motion(tmp_path, [state], [next_state(state)]), **LIMITS).runs
    assert not achieved.unfinished and achieved.efficiency == pytest.approx(1000 / (800 + 200 / 0.665), abs=0.03)
    assert recovered.efficiency > 0.97 and achieved.backward_fraction > 0.85


def test_an_arm_that_cannot_follow_is_reported_as_unfinished(ramp):
    state = column(ramp, "observation.state")
    dataset = write_motion(ramp.parent / "achieved ramp", [state], [next_state(state)])
    result = fr3ds.simulate_chunks(dataset, wn=10, v_max=1e-5)
    assert result.runs[0].unfinished == [0] and "stalls" in result.verdict


def test_double_filtering_doubles_the_lag():
    rows = {row.motion: row for row in fr3ds.simulate_filter().rows}
    command, achieved = rows["command replay"], rows["achieved replay"]
    assert command.rms_error < 1e-3 < 0.02 < achieved.rms_error
    assert (command.lag_behind_command_ticks, achieved.lag_behind_command_ticks) == pytest.approx((4.5, 8), abs=0.2)
    assert achieved.lag_ticks == pytest.approx(3.5, abs=0.15) and achieved.overshoot < 1e-4
    assert rows["leader"].jerk_rms > 3 * rows["recorded"].jerk_rms > 3 * achieved.jerk_rms
    assert achieved.high_frequency_power < 0.5 and command.high_frequency_power == pytest.approx(1, abs=0.1)


def test_only_an_fr3_is_assumed_to_be_the_case_studys(tmp_path):
    state = teleoperate(200, 0).state
    for robot, unit in (("fr3", 1), ("panda", 1), ("so101", 1), ("fr3 in degrees", 57.3)):
        dataset = write_motion(tmp_path / robot, [state * unit], [next_state(state * unit)], robot=robot)
        with pytest.raises(fr3ds.DataError, match="only the achieved motion"):
            fr3ds.identify(dataset)
        if robot == "fr3":
            result = fr3ds.simulate_chunks(dataset)
            assert "assumed" in result.follower.origin and "--action recovered" in result.verdict
            continue
        for command in (fr3ds.simulate_chunks, fr3ds.simulate_filter):
            with pytest.raises(fr3ds.UsageError, match="--wn"):
                command(dataset)
        with pytest.raises(fr3ds.UsageError, match="--wn"):
            fr3ds.convert(dataset, tmp_path / "out", action="recovered")


@pytest.mark.parametrize("command", ["identify", "simulate_filter", "simulate_chunks"])
def test_unusable_data_gets_a_message_and_no_number(tmp_path, command):
    teleop = teleoperate(200, 0)
    state, action = teleop.state, teleop.command
    cases = {
        "Nothing moves": write_motion(tmp_path / "still", [state[[0] * 50]], [action[[0] * 50]]),
        "velocities": write_motion(tmp_path / "speeds", [state], [np.gradient(state, axis=0) * 20]),
        "NaN": _with_nan(tmp_path / "nan", state, action),
        "too little|too short|longer than a chunk": write_motion(tmp_path / "short", [state[20:26]], [action[20:26]]),
    }
    for message, dataset in cases.items():
        with pytest.raises(fr3ds.DataError, match=message):
            getattr(fr3ds, command)(dataset)
    mixed = _with_nan(tmp_path / "mixed", state, action, [state, state[[0] * 50]], [action, action[[0] * 50]])
    assert [item.what for item in getattr(fr3ds, command)(mixed).left_out] == ["episode 0", "episode 2"]


def _with_nan(root, state, action, states=(), actions=()):
    with edit_parquet(write_motion(root, [state, *states], [action, *actions]) / DATA) as rows:
        rows["action"][3][1] = np.nan
    return root


def test_real_velocity_actions_are_refused(outside):
    with pytest.raises(fr3ds.DataError, match="velocities"):
        fr3ds.simulate_chunks(outside / "cr5-v21")


@given(st.floats(6, 25), st.floats(0, 0.15), st.sampled_from([10, 20, 30, 100]), st.sampled_from([0, 3e-4]))
def test_a_hidden_command_is_recovered(wn, delay, fps, noise):
    filters, command = [JointFilter(wn, delay, offset=0.1)] * 7, teleoperate(12 * fps, 1, fps).command[:, :7]
    state = respond(filters, command, fps) + np.random.default_rng(0).normal(0, noise, command.shape)
    state, command = state[fps // 2 :], command[fps // 2 :]  # it starts in mid-motion
    error = np.abs(recover_commands(filters, state, fps) - command)
    assert np.median(error) < 2e-3 and error[:-fps].max() < 0.03


def test_recovered_actions_are_declared_and_keep_what_was_recorded(tmp_path, out, teleops):
    logs = write_collector_file(tmp_path / "old.hdf5", teleops, size=None, commands=False)
    fr3ds.convert(logs, tmp_path / "achieved", ee_scale=0.2)
    result = fr3ds.convert(tmp_path / "achieved", out, action="recovered")
    assert any("estimate" in note and "assumed" in note for note in result.notes)
    declared, commands = meta(out, "fr3ds"), np.vstack([teleop.command for teleop in teleops])
    assert declared["action"]["estimate"] and declared["action"]["follower"]["joints"][0]["wn"] == 10
    assert (declared["action_ee"]["target"], declared["action_ee"]["pos_scale_m"]) == ("recovered", 0.2)
    assert "observation.commanded_state" not in result.features
    np.testing.assert_array_equal(column(out, "action")[:, 7], commands[:, 7])
    assert np.median(np.abs(column(out, "action") - commands)[:, :7]) < 2e-3
    report = fr3ds.validate(out, expect_action="command")
    assert report.ok and "action-estimated" in [finding.check for finding in report.findings]
    assert fr3ds.convert(out, tmp_path / "copy").action == fr3ds.simulate_chunks(out).action == "recovered"
    with pytest.raises(fr3ds.DataError, match="itself an estimate"):
        fr3ds.identify(out)


def test_the_collectors_hidden_commands_are_recovered(outside, tmp_path, out):
    logs = shutil.copyfile(outside / "collector/pick_demo.hdf5", tmp_path / "hidden.hdf5")
    with h5py.File(logs, "r+") as file:
        commands = np.vstack([episode["obs/commanded_joint_states"] for episode in file["data"].values()])
        for episode in file["data"].values():
            del episode["obs/commanded_joint_states"]
    fr3ds.convert(logs, out, action="recovered", video=False)
    assert np.median(np.abs(column(out, "action")[:, :7] - commands)) < 2e-3
    achieved, recovered = fr3ds.simulate_chunks(out, **LIMITS).runs
    assert achieved.efficiency == pytest.approx(0.66, abs=0.02) and recovered.efficiency >= 0.95


@pytest.mark.parametrize("command", ["identify", "simulate_filter", "simulate_chunks"])
def test_plots(tmp_path, command):
    getattr(fr3ds, command)(plot=tmp_path / "new" / "plot.svg")
    assert (tmp_path / "new/plot.svg").read_text().count("line2d") > 10
    with pytest.raises(fr3ds.UsageError, match=r"must end in \.png"):
        getattr(fr3ds, command)(plot=tmp_path / "logs.hdf5")


@pytest.mark.parametrize("own_dataset", [False, True])
@pytest.mark.parametrize(
    ("number", "answer"),
    [
        (0, "1 tick early"),
        (1, "next state by 0:"),
        (2, "with the achieved action"),
        (3, "% at 5"),
        (5, "0.0000 with 32"),
    ],
)
def test_exercises(tmp_path, teleops, number, answer, own_dataset):
    state = teleops[2].state
    dataset = [write_motion(tmp_path / "d", [state], [next_state(state)], robot="fr3")] if own_dataset else []
    printed = subprocess.check_output([sys.executable, EXERCISES[number], *dataset], cwd=tmp_path, text=True)
    assert printed.startswith("Question: ") and answer in printed.partition("Answer: ")[2]
    assert (tmp_path / f"{EXERCISES[number].stem}.png").stat().st_size > 10_000
