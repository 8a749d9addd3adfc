"""A grinding force is a slow push plus a vibration. Which can be predicted, and what is left of the other?"""

import tempfile
from pathlib import Path

import numpy as np
from lesson import lesson

import fr3ds

with lesson(__doc__, panels=2) as (dataset, (slow, fast)), tempfile.TemporaryDirectory() as folder:
    if dataset is None:
        dataset = fr3ds.convert(fr3ds.sample("fdn", Path(folder) / "logs").folder, Path(folder) / "dataset").output
    recording = next(iter(fr3ds.fdn.load_recordings(dataset)))
    force, fps, band_filter = recording.wrench[:, 2], recording.fps, fr3ds.fdn.filters.band_filter
    trend = band_filter(force, fps, below_hz=1)
    residual = force - trend
    amplitude = np.sqrt(band_filter(residual**2, fps, below_hz=0.5).clip(0))
    times, ahead = np.arange(len(force)) / fps, round(0.5 * fps)
    slow.plot(times, force, linewidth=0.4, label="fz")
    slow.plot(times, trend, label="trend, below 1 Hz")
    fast.plot(times, residual, linewidth=0.4, label="residual")
    fast.plot(times, amplitude, label="its RMS")
    for ax in (slow, fast):
        ax.set(xlabel="time (s)", ylabel="N")
        ax.legend()
    print("Answer: Each signal's correlation with itself half a second later:")
    for name, values in (("trend", trend), ("residual", residual), ("the residual's RMS", amplitude)):
        print(f"  {name}: {np.corrcoef(values[:-ahead], values[ahead:])[0, 1]:.2f}")
    print("So FDN predicts the trend as a value, and the residual as a Gaussian whose width follows the contact.")
