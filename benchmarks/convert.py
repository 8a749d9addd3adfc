"""Conversion speed, memory, quality and size: fr3ds beside lerobot's writer, in one run.

usage: python benchmarks/convert.py FOOTAGE.mp4 [MORE.mp4 ...]
"""

import argparse
import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path

import av
import cv2
import h5py
import numpy as np
from lerobot_writer import CAMERAS, framed
from measure import FR3DS, compile_bytecode, measure, print_table, warm

from fr3ds.samples.collector import write_collector_file
from fr3ds.samples.teleop import teleoperate

NOISE = 2.0  # grey levels; decoded video is far cleaner than a sensor


def make_logs(path: Path, videos: list[Path], episodes: int, frames: int) -> None:
    """Collector-style LZF HDF5 at 640x480, from real footage with fresh noise on every image."""
    decoded = (frame for video in videos for frame in av.open(str(video)).decode(video=0))
    reel = [frame.to_ndarray(format="rgb24", width=640, height=480) for frame in islice(decoded, 1000)]
    cv2.setRNGSeed(0)

    def footage(episode: int, camera: str, count: int) -> np.ndarray:
        start, noise = 97 * episode + 311 * (camera != "agentview"), np.empty((480, 640, 3), np.int16)
        images = (reel[(start + tick) % len(reel)] for tick in range(count))
        return np.array([cv2.add(image, cv2.randn(noise, (0,) * 3, (NOISE,) * 3), dtype=cv2.CV_8U) for image in images])

    write_collector_file(path, [teleoperate(frames, seed) for seed in range(episodes)], footage=footage)


def psnr(logs: Path, dataset: Path, size: int | None) -> float:
    """Of every decoded frame against its source, in dB."""
    errors = []
    with h5py.File(logs) as file:
        for camera, (name, shift) in CAMERAS.items():
            videos = sorted(dataset.glob(f"videos/observation.images.{camera}/*/*.mp4"))
            decoded = (frame for video in videos for frame in av.open(str(video)).decode(video=0))
            sources = (image for n in range(len(file["data"])) for image in file[f"data/demo_{n}/obs/{name}"][:])
            for frame, source in zip(decoded, sources, strict=True):
                image = frame.to_ndarray(format="rgb24")
                errors.append(cv2.norm(image, framed(source, shift, size), cv2.NORM_L2SQR) / image.size)
    return float(10 * np.log10(255**2 / np.mean(errors)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path, nargs="+")
    parser.add_argument("--episodes", type=int, default=12)
    parser.add_argument("--frames", type=int, default=164)
    arguments = parser.parse_args()
    compile_bytecode("lerobot", "fr3ds", "fr3ds.converters")
    with tempfile.TemporaryDirectory() as folder:
        logs, output = Path(folder) / "pick_demo.hdf5", Path(folder) / "dataset"
        make_logs(logs, arguments.footage, arguments.episodes, arguments.frames)
        peer = [sys.executable, Path(__file__).with_name("lerobot_writer.py"), logs, output]
        for size in (224, None):
            contenders = {
                "fr3ds": [*FR3DS, "convert", logs, "-o", output, *(["--image-size", size] if size else [])],
                "lerobot, streaming H.264": [*peer, "streaming", *([size] if size else [])],
                "lerobot, default": [*peer, "default", *([size] if size else [])],
            }
            rows, ours = [], 0.0
            for name, command in contenders.items():
                warm(logs)
                run = measure(command)
                ours = ours or run.seconds
                megabytes = sum(path.stat().st_size for path in output.rglob("*.mp4")) / 1e6
                speed = (f"{run.seconds:.1f} s", f"{run.seconds / ours:.1f}x", f"{run.peak_mb:.0f} MB")
                rows.append((name, *speed, f"{psnr(logs, output, size):.2f} dB", f"{megabytes:.1f} MB"))
                shutil.rmtree(output)
            print_table((f"{size or 'recorded size'}", "time", "vs fr3ds", "peak memory", "PSNR", "video"), rows)


if __name__ == "__main__":
    main()
