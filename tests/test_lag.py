"""The lag is that of aligned positions, and friction and sag do not add to it."""

import numpy as np
import pytest
from helpers import write_motion

import fr3ds


def follow(target, friction=0.0, sag=0.0, speed=np.inf):
    """Two ticks of delay and a low-pass of two more."""
    state = target * (1 - sag)
    for tick in range(1, len(target)):
        error = target[max(tick - 2, 0)] * (1 - sag) - state[tick - 1]
        state[tick] = state[tick - 1] + np.sign(error) * ((np.abs(error) - friction) / 3).clip(0, speed)
    return state


def waves(seed):
    random, seconds = np.random.default_rng(seed), np.arange(900)[:, None] / 30
    return sum(0.1 * np.sin(2 * np.pi * hz * seconds + random.uniform(0, 6, 3)) for hz in (0.07, 0.13, 0.21, 0.34, 0.5))


def by_positions(states, targets):
    pairs = list(zip(states, targets, strict=True))
    return np.argmin([sum((t[:-20] - s[lag : lag - 20]).var(axis=0).sum() for s, t in pairs) for lag in range(20)])


def measured(root, states, targets):
    names = dict.fromkeys(("observation.state", "action"), ("joint1", "joint2", "joint3"))
    return fr3ds.validate(write_motion(root, states, targets, fps=30, names=names)).action.lag_ticks


@pytest.mark.parametrize(
    ("friction", "sag", "naive", "error"), [(0, 0, 4, 0.1), (0, 0.05, 4, 0.1), (0.01, 0, 5, 0.2), (0.03, 0.05, 6, 0.8)]
)
def test_friction_sag_and_offsets_are_no_lag(out, friction, sag, naive, error):
    targets = [waves(seed) for seed in range(3)]
    states = [follow(target, friction, sag) + 0.02 * number for number, target in enumerate(targets)]
    assert by_positions(states, targets) == naive
    assert measured(out, states, targets) == pytest.approx(4, abs=error)


def test_a_slight_jitter_that_the_follower_smooths_does_not_shorten_the_lag(out):
    targets = [waves(seed) + np.random.default_rng(seed).normal(0, 0.005, (900, 3)) for seed in range(3)]
    states = [follow(target) for target in targets]
    assert measured(out, states, targets) == pytest.approx(by_positions(states, targets), abs=0.2)


def test_a_slow_answer_to_a_step_is_lag_and_not_friction(out):
    targets = [np.repeat([0.0, 1.0, 0.0, 1.0], 60)[:, None].repeat(3, axis=1)]
    states = [follow(targets[0], speed=0.1)]
    assert measured(out, states, targets) == pytest.approx(by_positions(states, targets), abs=1.5)
