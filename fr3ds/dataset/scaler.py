"""FFmpeg's pixel converter, kept to one thread like the rest of a worker."""

from collections.abc import Callable
from functools import partial

import av
from av.video.reformatter import VideoReformatter

# PyAV 15, which lerobot pins, has no such option and always uses one thread.
_ONE_THREAD = {"threads": 1} if int(av.__version__.partition(".")[0]) >= 18 else {}


def scaler(**target: object) -> Callable[[av.VideoFrame], av.VideoFrame]:
    """A converter to a `format`, or to a `width` and `height`, that keeps its tables between frames."""
    return partial(VideoReformatter().reformat, **target, **_ONE_THREAD)  # type: ignore[arg-type]
