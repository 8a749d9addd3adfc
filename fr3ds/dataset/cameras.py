"""The images of one episode of a dataset, from video or from parquet."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from fr3ds.arrays import Array
from fr3ds.dataset import layout
from fr3ds.dataset.data_file import DataFile
from fr3ds.dataset.info import Feature
from fr3ds.dataset.read import Entry, rows_of
from fr3ds.dataset.video_index import decode_frames, index_video
from fr3ds.episode import Camera, Window
from fr3ds.errors import DataError, reading


def open_camera(feature: Feature, entry: Entry, fps: float, times: Array) -> Camera:
    """`times` are the episode's (T,) timestamps in seconds."""
    if feature.dtype == "image":
        path, rows = rows_of(entry)
        return Camera(feature.image_format, partial(_embedded_images, path, feature), np.array(rows))
    window = entry.videos[feature.key]
    if window is None:
        raise DataError(f"the episode table does not say which frames of the video of {feature.key} are its own")
    index = index_video(window.path)
    if (index.height, index.width) != feature.image_size:
        raise DataError(f"{window.path} is {index.width}x{index.height}, unlike {feature.key} in {layout.INFO}")
    numbers, distances = window.locate(index, times)
    if not (distances.max() <= layout.TOLERANCE_S and (np.diff(numbers) > 0).all()):
        # The timestamps are a recorder's own, and the video has one frame for each row.
        numbers, distances = window.locate(index, np.arange(len(times)) / fps)
    if (missing := np.flatnonzero(distances > 0.5 / fps)).size:
        raise DataError(f"{window.path} has no image for frame {missing[0]} of the episode")
    return Camera(feature.image_format, partial(decode_frames, window.path, feature.depth), numbers, video=window.path)


def images_at(camera: Camera, ticks: Array) -> Iterator[Array]:
    """The whole image at each of these increasing ticks."""
    frames, repeats = np.unique(camera.frames[ticks], return_counts=True)
    images = camera.read(frames, Window(0, 0, camera.format.height, camera.format.width))
    for image, times in zip(images, repeats.tolist(), strict=True):
        yield from [image] * times


def _embedded_images(path: Path, feature: Feature, rows: Array, window: Window) -> Iterator[Array]:
    """A `Camera.read` for PNG, JPEG or TIFF images in a parquet column."""
    file = DataFile(path)
    for row in rows.tolist():
        with reading(f"{feature.key} in row {row} of {path}"):
            content = file.table(range(row, row + 1), [feature.key])[0][0].as_py()["bytes"]
            flags = cv2.IMREAD_UNCHANGED if feature.depth else cv2.IMREAD_COLOR
            image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
            if image is None or image.shape[:2] != feature.image_size:
                raise ValueError(f"it is not an image of the size in {layout.INFO}")
            if not feature.depth:
                image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
            elif image.dtype.kind == "f":  # metres
                image = np.rint(np.nan_to_num(image) * 1000).clip(0, 2**16 - 1)
            yield window.cut(image.astype(np.uint16 if feature.depth else np.uint8, copy=False))
