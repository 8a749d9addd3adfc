"""Force data beside lerobot's writer: FDN's released arrays, and RH20T with video.

usage: python benchmarks/force.py FOOTAGE.mp4
"""

import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path

import av
import numpy as np
from measure import FR3DS, compile_bytecode, measure, print_table, warm

from fr3ds.samples.grinding import episode_name, write_released_episode
from fr3ds.samples.rh20t import write_scene

SIGNALS = ("jointpos6", "jointvel6", "jointacc6", "jtorque6", "ft", "ft_raw")


def lerobot_arrays(source: Path, output: Path) -> None:
    from lerobot.datasets import LeRobotDataset

    features = {f"observation.{signal}": {"dtype": "float32", "shape": (6,), "names": None} for signal in SIGNALS}
    dataset = LeRobotDataset.create("local/benchmark", 100, features, root=output)
    for file in sorted(source.glob("npy_ft/*.npy")):
        arrays = [np.load(source / f"npy_{signal}" / file.name).astype(np.float32) for signal in SIGNALS]
        for row in zip(*arrays, strict=True):
            dataset.add_frame({**dict(zip(features, row, strict=True)), "task": "grind"})
        dataset.save_episode()
    dataset.finalize()


def lerobot_rh20t(source: Path, output: Path) -> None:
    """One sequential decode of each video into the streaming writer. It aligns no clocks, which only helps it."""
    from lerobot.configs.video import RGBEncoderConfig
    from lerobot.datasets import LeRobotDataset

    scenes = sorted(source.glob("task_*"))
    video = {"dtype": "video", "shape": (360, 640, 3), "names": ["height", "width", "channels"]}
    cameras = {f"observation.images.{folder.name}": folder.name for folder in scenes[0].glob("cam_*")}
    features = {key: dict(video) for key in cameras} | {"action": {"dtype": "float32", "shape": (8,), "names": None}}
    encoder = RGBEncoderConfig(vcodec="h264", crf=20, preset="veryfast", extra_options={"tune": "psnr"})
    settings = {"streaming_encoding": True, "encoder_drop_on_full": False, "rgb_encoder": encoder}
    dataset = LeRobotDataset.create("local/benchmark", 10, features, root=output, **settings)
    for scene in scenes:
        for frames in zip(
            *(av.open(str(scene / n / "color.mp4")).decode(video=0) for n in cameras.values()), strict=False
        ):
            images = {key: frame.to_ndarray(format="rgb24") for key, frame in zip(cameras, frames, strict=True)}
            dataset.add_frame({**images, "action": np.zeros(8, np.float32), "task": "press"})
        dataset.save_episode()
    dataset.finalize()


def main(footage: str) -> None:
    compile_bytecode("lerobot", "fr3ds", "fr3ds.converters")
    decoded = islice(av.open(footage).decode(video=0), 200)
    reel = [frame.to_ndarray(format="rgb24", width=640, height=360) for frame in decoded]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        arrays, scenes, many, output = (Path(folder) / name for name in ("arrays", "scenes", "many", "dataset"))
        for number in range(12):
            write_released_episode(arrays, episode_name(number), 330, number)
        for number in range(10):
            write_scene(scenes, scene=number + 1, seconds=30, footage=lambda frame: reel[frame % len(reel)])
        for name, source, peer in (
            ("66 minutes at 100 Hz, 36 channels", arrays, lerobot_arrays),
            ("RH20T, 10 scenes of 30 s, 2 cameras", scenes, lerobot_rh20t),
        ):
            runs = []
            for command in (
                [*FR3DS, "convert", source, "-o", output],
                [sys.executable, __file__, peer.__name__, source, output],
            ):
                warm(source)
                runs.append(measure(command))
                shutil.rmtree(output)
            figures = (f"{run.seconds:.1f} s, {run.peak_mb:.0f} MB" for run in runs)
            rows.append((name, *figures, f"{runs[1].seconds / runs[0].seconds:.1f}x"))
        print_table(("source", "fr3ds", "lerobot", "ratio"), rows)
        template, rows = write_scene(many, small=True), []
        for scenes_listed in (1000, 10_000):
            for number in range(2, scenes_listed + 1):
                link = many / template.name.replace("task_0001", f"task_{number % 1000:04d}").replace(
                    "user_0001", f"user_{number:05d}"
                )
                if not link.exists():
                    shutil.copytree(
                        template, link, copy_function=lambda source, target: Path(target).hardlink_to(source)
                    )
            run = measure([*FR3DS, "convert", many, "-o", output, "--episodes", 0, "--overwrite"])
            rows.append((f"{scenes_listed:,}", f"{run.seconds:.1f} s", f"{run.peak_mb:.0f} MB"))
        print_table(("RH20T scenes listed, one converted", "time", "peak memory"), rows)


if __name__ == "__main__":
    if len(sys.argv) == 4:
        globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
    else:
        main(*sys.argv[1:])
