import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from fr3ds.episode import Camera, Episode, ImageFormat, Signal, one_task
from fr3ds.schema.groups import Rotation as Coding
from fr3ds.schema.groups import Timing
from fr3ds.signals.resample import resample


def uneven(rate, seconds, seed=0):
    times = np.cumsum(np.random.default_rng(seed).uniform(0.7, 1.3, int(rate * seconds))) / rate
    return times - times[0]


def moved(times, values, fps, **facts):
    episode = Episode(1, {"x": Signal(values.reshape(len(times), -1), **facts)}, one_task("", len(times)))
    (result,) = resample(episode, times, fps)
    return np.arange(len(result)) / fps, result.signals["x"].values


def test_slow_motion_passes_without_delay_and_fast_motion_does_not_alias():
    times = uneven(100, 20)
    grid, slow = moved(times, np.sin(2 * np.pi * 1.5 * times), 20)
    np.testing.assert_allclose(slow[:-8, 0], np.sin(2 * np.pi * 1.5 * grid[:-8]), atol=3e-3)
    _, fast = moved(times, np.sin(2 * np.pi * 13 * times), 20)
    assert fast[8:-8].std() < 0.707 / 100


@given(st.integers(5, 200), st.integers(1, 200), st.integers(0, 99))
def test_ramps_holds_and_nearest_images_at_any_rates(rate, fps, seed):
    times = uneven(rate, 4, seed)
    grid, ramp = moved(times, 3 * times + 1, fps)
    np.testing.assert_allclose(ramp[:, 0], 3 * grid + 1, atol=1e-4)
    assert grid[-1] <= times[-1] + 1e-6 < grid[-1] + 1 / fps
    _, held = moved(times, times, fps, timing=Timing.HELD)
    np.testing.assert_array_equal(held[:, 0], [times[times <= tick + 1e-6].max() for tick in grid])
    camera = Camera(ImageFormat(2, 2), None, np.arange(len(times)))
    (result,) = resample(Episode(1, {}, one_task("", len(times)), {"c": camera}), times, fps)
    np.testing.assert_array_equal(result.cameras["c"].frames, np.abs(times - grid[:, None]).argmin(axis=1))


def test_quaternions_with_random_signs_give_the_same_smooth_rotation():
    times = uneven(100, 8)
    signs = np.random.default_rng(1).choice([-1, 1], (len(times), 1))
    quaternions = Rotation.from_rotvec(np.outer(times, [0.3, 0.9, 0])).as_quat() * signs
    grid, poses = moved(
        times, np.hstack([np.zeros((len(times), 3)), quaternions]), 20, rotations=((Coding.XYZW, (3, 4, 5, 6)),)
    )
    assert (
        Rotation.from_quat(poses[:, 3:]).inv() * Rotation.from_rotvec(np.outer(grid, [0.3, 0.9, 0]))
    ).magnitude().max() < 1e-3
    assert np.linalg.norm(np.diff(poses[:, 3:], axis=0), axis=1).max() < 0.03
