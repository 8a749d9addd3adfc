"""Turn one camera of one episode into a clip and a histogram, copying its video where that will do."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import cv2
import numpy as np
from av import VideoFrame

from fr3ds.arrays import Array
from fr3ds.dataset.scaler import scaler
from fr3ds.dataset.video_encode import encode
from fr3ds.dataset.video_index import index_video
from fr3ds.dataset.video_join import Clip, find_clip
from fr3ds.episode import Camera, ImageFormat, Window

SAMPLED_FRAMES = 24  # for the statistics of a clip that is not made from RGB images
_BT601, _FULL_RANGE = (2, 5, 6), 2  # FFmpeg's codes: unspecified counts as BT.601, which is what we write


def copyable_clip(camera: Camera, video: ImageFormat, fps: float) -> Clip | None:
    if camera.video is None:
        return None
    index = index_video(camera.video)
    if replace(camera.format, codec=index.codec, pix_fmt=index.pix_fmt) != video:
        return None
    return find_clip(camera.video.absolute(), index, camera.frames, fps)


def _sample(frames: Array) -> Array:
    return np.unique(np.linspace(frames[0], frames[-1], SAMPLED_FRAMES).round().astype(int))


def sampled_histogram(camera: Camera) -> Array:
    """(channels, levels) pixel counts of some frames, scaled to the whole episode."""
    sample = _sample(camera.frames)
    images = camera.read(sample, Window(0, 0, camera.format.height, camera.format.width))
    return sum(map(histogram, images), np.zeros(1)) * (len(camera.frames) / len(sample))


def encode_clip(camera: Camera, video: ImageFormat, fps: float, path: Path) -> tuple[Clip, Array]:
    """Also returns the (channels, levels) counts of the pixels that went into the encoder."""
    counts = np.zeros((1, 2**16) if video.depth else (3, 2**8))

    def counted() -> Iterator[Array]:
        frames, repeats = np.unique(camera.frames, return_counts=True)
        for image, times in zip(_framed(camera, frames, video), repeats.tolist(), strict=True):
            np.add(counts, histogram(image) * times, out=counts)
            yield from repeat(image, times)

    def passed_through(decode: Callable[[Array], Iterator[VideoFrame]]) -> Iterator[Array | VideoFrame]:
        frames, repeats = np.unique(camera.frames, return_counts=True)
        sampled, to_rgb = _sample(np.arange(len(frames))), scaler(format="rgb24")
        for number, (frame, times) in enumerate(zip(decode(frames), repeats.tolist(), strict=True)):
            if number in sampled:
                np.add(counts, histogram(to_rgb(frame).to_ndarray()) * len(camera.frames) / len(sampled), out=counts)
            as_ours = (
                frame.format.name == video.pix_fmt and frame.colorspace in _BT601 and frame.color_range != _FULL_RANGE
            )
            yield from repeat(frame if as_ours else to_rgb(frame).to_ndarray(), times)

    whole = not video.depth and (camera.format.height, camera.format.width) == (video.height, video.width)
    encode(passed_through(camera.decode) if camera.decode and whole else counted(), path, video, fps)
    clip = find_clip(path, index_video(path), np.arange(len(camera.frames)), fps)
    assert clip is not None  # the encoder starts on a keyframe and keeps the grid
    return clip, counts


def histogram(image: Array) -> Array:
    """(channels, levels) pixel counts of an RGB or a depth image."""
    if image.ndim == 2:
        return np.bincount(image.ravel(), minlength=2**16)[None].astype(np.float64)
    return np.array([cv2.calcHist([image], [c], None, [256], [0, 256]).ravel() for c in range(3)], np.float64)


def framed_at(camera: Camera, video: ImageFormat, ticks: Array) -> Iterator[Array]:
    """The images that would be written at these increasing ticks."""
    frames, repeats = np.unique(camera.frames[ticks], return_counts=True)
    for image, times in zip(_framed(camera, frames, video), repeats.tolist(), strict=True):
        yield from repeat(image, times)


def _framed(camera: Camera, frames: Array, video: ImageFormat) -> Iterator[Array]:
    resize = scaler(width=video.width, height=video.height, interpolation="AREA")
    for image in camera.read(frames, camera.window or Window(0, 0, video.height, video.width)):
        if image.shape[:2] == (video.height, video.width):
            yield np.ascontiguousarray(image)
        elif video.depth:  # averaging would invent distances between an object and its background
            yield cv2.resize(image, (video.width, video.height), interpolation=cv2.INTER_NEAREST_EXACT)
        else:  # within a grey level of OpenCV's INTER_AREA, in a third of its time
            planes = (VideoFrame.from_numpy_buffer(np.asarray(plane, np.uint8), "gray") for plane in cv2.split(image))
            yield cv2.merge([resize(plane).to_ndarray() for plane in planes])
