"""Close the loop through the follower's filter on a synthetic precision reach, with small state-only policies.

Two joints reach for a target that the policy is told. A demonstration makes a quick reach that falls short, and
then a small correction. The models train in a plain loop here, since 24 runs of lerobot-train would take an hour.
"""

from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from measure import print_table

import fr3ds
from fr3ds.csp.policy import CSPConfig, CSPPolicy
from fr3ds.follower.parameters import CASE_STUDY
from fr3ds.names import ACTION, STATE
from fr3ds.signals.motion import next_state

FPS, FRAMES, CHUNK, RUN_STEPS = 20, 60, 32, 10
DEMONSTRATIONS, TRIALS, STEPS, SEEDS = 200, 100, 1500, 3
TOLERANCE = 0.005  # rad
TARGET = "observation.environment_state"


def ease(share: np.ndarray) -> np.ndarray:
    share = share.clip(0, 1)
    return share**3 * (10 - 15 * share + 6 * share**2)


def follow(commands: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """(episodes, T, 2) commands -> states."""
    flat = commands.transpose(1, 0, 2).reshape(commands.shape[1], -1)
    states = fr3ds.respond([CASE_STUDY] * flat.shape[1], flat, FPS, starts.ravel())
    return states.reshape(len(flat), -1, 2).transpose(1, 0, 2)


def demonstrate(random: np.random.Generator, action: str, noisy: bool) -> dict[str, np.ndarray]:
    starts, targets = random.uniform(-0.3, 0.3, (2, DEMONSTRATIONS, 1, 2))
    seconds = np.arange(FRAMES)[:, None] / FPS
    commands = starts + (targets - starts) * (0.93 * ease((seconds + 0.2) / 1.4) + 0.07 * ease((seconds - 1.1) / 0.5))
    states = follow(commands, starts)
    actions = commands if action == "command" else np.array(list(map(next_state, states)))
    if noisy:
        scale = np.sqrt(np.square(np.diff(actions, axis=1)).mean(axis=(0, 1))) * FPS * 0.1
        noise = fr3ds.csp.TeleopNoise("large", tuple(scale), FPS)
        actions = np.array([noise(episode, random) for episode in actions])
    rows = np.minimum(np.arange(FRAMES)[:, None] + np.arange(CHUNK), FRAMES - 1)
    return {STATE: states, TARGET: targets + 0 * states, ACTION: actions[:, rows]}


def trial(setting: tuple[str, bool, bool, int]) -> tuple[float, float]:
    """The share of reaches that are within the tolerance after the demonstrations' 3 s, and the median miss."""
    action, noisy, hierarchy, seed = setting
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    random, scale = np.random.default_rng(seed), 0.17  # the positions' deviation
    data = {key: torch.tensor(v / scale).float().flatten(0, 1) for key, v in demonstrate(random, action, noisy).items()}
    inputs = {STATE: PolicyFeature(FeatureType.STATE, (2,)), TARGET: PolicyFeature(FeatureType.ENV, (2,))}
    features = {"input_features": inputs, "output_features": {ACTION: PolicyFeature(FeatureType.ACTION, (2,))}}
    size = {"dim_model": 32, "n_heads": 2, "n_layers": 1 if hierarchy else 2, "dropout": 0}  # as many layers in all
    policy = CSPPolicy(CSPConfig(device="cpu", relative=True, hierarchy=hierarchy, **size, **features))
    optimiser = torch.optim.AdamW(policy.get_optim_params(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=STEPS)
    for _ in range(STEPS):
        rows = torch.randint(len(data[STATE]), (64,))
        optimiser.zero_grad()
        policy({key: values[rows] for key, values in data.items()})[0].backward()
        optimiser.step()
        schedule.step()
    starts, targets = random.uniform(-0.3, 0.3, (2, TRIALS, 2))
    sent, now = np.empty((TRIALS, 0, 2)), starts
    while sent.shape[1] < FRAMES:
        chunk = policy.predict_action_chunk(
            {STATE: torch.tensor(now / scale).float(), TARGET: torch.tensor(targets / scale).float()}
        )
        sent = np.concatenate([sent, chunk[:, :RUN_STEPS].numpy() * scale], axis=1)
        now = follow(np.concatenate([sent, sent[:, -1:]], axis=1), starts)[:, -1]
    misses = np.linalg.norm(now - targets, axis=1)
    return float((misses < TOLERANCE).mean()), float(np.median(misses))


def main() -> None:
    settings = list(product(("command", "achieved"), (False, True), (True, False)))
    with ProcessPoolExecutor(2) as pool:
        results = np.array(list(pool.map(trial, [(*setting, seed) for setting in settings for seed in range(SEEDS)])))
    rows = [
        (
            action,
            "large noise" if noisy else "clean",
            "CSP" if hierarchy else "no hierarchy",
            f"{runs[:, 0].mean():.0%} ({runs[:, 0].min():.0%} to {runs[:, 0].max():.0%})",
            f"{1000 * runs[:, 1].mean():.1f}",
        )
        for (action, noisy, hierarchy), runs in zip(settings, results.reshape(-1, SEEDS, 2), strict=True)
    ]
    print_table(("action", "demonstrations", "policy", "within 5 mrad (range over seeds)", "median miss, mrad"), rows)


if __name__ == "__main__":
    main()
