import json

import numpy as np
import pytest
from helpers import write_motion
from hypothesis import given, settings
from hypothesis import strategies as st

import fr3ds
from fr3ds import JointFilter, respond
from fr3ds.samples.teleop import teleoperate


def recording(root, follower, fps=20, unit=1.0, noise=2e-4, seed=0, joints=2, **options):
    commands = [teleoperate(round(15 * fps), seed + n, fps, span=0.45).command[:, :joints] * unit for n in range(3)]
    random = np.random.default_rng(seed)
    states = [respond([follower] * joints, u, fps) + random.normal(0, noise * unit, u.shape) for u in commands]
    return write_motion(root, states, commands, fps, **options)


@settings(max_examples=20)
@given(
    wn=st.floats(4, 25),
    delay=st.floats(0, 0.12),
    offset=st.floats(-0.3, 0.3),
    v_max=st.none() | st.floats(0.3, 0.5),
    fps=st.sampled_from([15, 20, 30, 100]),
    unit=st.sampled_from([1, 180 / np.pi, 652]),
    seed=st.integers(0, 99),
)
def test_random_filters_are_recovered_under_noise_in_any_unit(
    tmp_path_factory, wn, delay, offset, v_max, fps, unit, seed
):
    true = JointFilter(wn, delay, offset * unit, v_max and v_max * unit)
    for fit in fr3ds.identify(recording(tmp_path_factory.mktemp("fit"), true, fps, unit, seed=seed)).joints:
        assert fit.fit == "good" and fit.rms_error < 1e-3 * unit
        assert fit.lag_ticks == pytest.approx(true.lag_ticks(fps), rel=0.02)
        assert fit.wn == pytest.approx(wn, rel=0.1) and fit.delay_s == pytest.approx(delay, abs=0.008)
        assert fit.offset == pytest.approx(true.offset, abs=3e-4 * unit)
        assert (fit.v_max, fit.a_max) == (v_max and pytest.approx(true.v_max, rel=0.03), None)


def test_the_collectors_filter_is_found(outside, out):
    fr3ds.convert(outside / "collector/pick_demo.hdf5", out, action="achieved", video=False)
    fits = fr3ds.identify(out).joints
    assert [fit.name for fit in fits] == [f"joint{n}.pos" for n in range(1, 8)]
    assert all(fit.wn == pytest.approx(10, rel=0.03) and fit.rms_error < 2e-3 for fit in fits)
    for limit, true in (("v_max", 1), ("a_max", 4)):
        found = [getattr(fit, limit) for fit in fits if getattr(fit, limit)]
        assert found and found == pytest.approx([true] * len(found), rel=0.05)


def test_columns_pair_by_fit_and_grippers_are_left_out(tmp_path):
    teleops, order = [teleoperate(300, seed) for seed in range(2)], [7, 3, 0, 6, 1, 5, 2, 4]
    states = [np.hstack([np.gradient(t.state, axis=0), t.state]) for t in teleops]
    fits = fr3ds.identify(write_motion(tmp_path, states, [t.command[:, order] for t in teleops])).joints
    assert [fit.name for fit in fits] == [f"column {8 + column}" for column in order[1:]]
    assert [fit.wn for fit in fits] == pytest.approx([10] * 7, rel=0.03)


def test_a_follower_that_is_no_such_filter_is_called_poor(tmp_path):
    command = teleoperate(600, 0).command[:, :3]
    state = np.round(command / 0.12) * 0.12  # it sticks, then slips
    result = fr3ds.identify(write_motion(tmp_path, [state], [command]))
    assert {fit.fit for fit in result.joints} == {"poor"} and "does not describe" in result.verdict
    assert fr3ds.simulate_chunks(tmp_path).verdict.startswith("As a rough guide only")


def test_a_still_joint_gets_no_number(tmp_path):
    teleop = teleoperate(400, 0)
    teleop.command[:, 2], teleop.state[:, 2] = 0.3, np.random.default_rng(0).normal(0.3, 1e-4, 400)
    fits = fr3ds.identify(write_motion(tmp_path, [teleop.state], [teleop.command])).joints
    assert (fits[2].fit, fits[2].wn, fits[3].fit) == ("still", None, "good")
    assert fr3ds.simulate_chunks(tmp_path).runs[0].efficiency == pytest.approx(0.66, abs=0.02)


def test_saved_explicit_and_fitted_parameters(tmp_path):
    dataset = recording(tmp_path / "dataset", JointFilter(14, 0.03, offset=0.2))
    fr3ds.identify(dataset, save=tmp_path / "follower.json")
    fitted = fr3ds.simulate_filter(dataset).follower
    for source in (tmp_path / "follower.json", dataset):
        assert fr3ds.simulate_filter(dataset, follower=source).follower.joints == fitted.joints
    limited = fr3ds.simulate_filter(dataset, v_max=0.5).follower
    assert (limited.joints[0].wn, limited.joints[0].v_max) == (fitted.joints[0].wn, 0.5) and "given" in limited.origin
    given = fr3ds.simulate_filter(dataset, wn=14, delay_ms=30).follower.joints[1]
    assert (given.wn, given.v_max, given.offset) == (14, None, pytest.approx(0.2, abs=1e-4))
    with pytest.raises(fr3ds.UsageError, match="not a follower file"):
        fr3ds.identify(dataset, save=dataset / "meta/info.json")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "cannot read"),
        ("[]", "no list of"),
        ('{"joints": [{"wn": "fast"}]}', "wn as a number"),
        ('{"joints": [{"wn": 10, "vmax": 1}]}', "'vmax' is not one of"),
        ('{"joints": [{"wn": -1}]}', "wn must be between"),
        ('{"joints": [{"wn": NaN}]}', "wn must be between"),
        ('{"format_version": 2, "joints": []}', "newer"),
        (json.dumps({"joints": [{"wn": 10}] * 3}), "has 3 joints"),
    ],
)
def test_a_wrong_follower_file(tmp_path, content, message):
    (tmp_path / "follower.json").write_text(content)
    with pytest.raises(fr3ds.UsageError, match=message):
        fr3ds.simulate_filter(follower=tmp_path / "follower.json")


def test_real_piper(outside, tmp_path):
    dataset = outside / "piper-v3"
    result = fr3ds.identify(dataset, plot=tmp_path / "fit.png")
    good = [fit for fit in result.joints if fit.fit == "good"]
    assert len(good) >= 3 and all(fit.rms_error < 0.7 * fit.baseline_error for fit in good)
    assert all(fit.name in result.verdict for fit in result.joints if fit.fit == "poor")
    assert [result.joints[n].offset for n in (3, 4)] == pytest.approx([-21.4, -28.2], abs=0.5)
    errors = {row.motion: row.rms_error for row in fr3ds.simulate_filter(dataset).rows}
    assert errors["command replay"] < errors["achieved replay"]
    achieved, command = fr3ds.simulate_chunks(dataset).runs
    assert achieved.efficiency < 0.97 and command.efficiency == pytest.approx(1, abs=1e-3)


def test_a_saved_follower_is_matched_by_name(tmp_path):
    def simulate(names):
        joints = [{" Name": name, "WN": f" {5 + n}"} for n, name in enumerate(names)]
        (tmp_path / "follower.json").write_text(json.dumps({"joints": joints}))
        return [joint.wn for joint in fr3ds.simulate_filter(follower=tmp_path / "follower.json").follower.joints]

    assert simulate([f"Joint_{n}" for n in range(7, 0, -1)]) == [11, 10, 9, 8, 7, 6, 5]
    assert simulate("abcdefg") == [5, 6, 7, 8, 9, 10, 11]
    with pytest.raises(fr3ds.UsageError, match=r"none is for joint1\.pos"):
        simulate([f"joint{n}.pos" for n in range(2, 9)])
