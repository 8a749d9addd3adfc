"""Convert robot demonstration logs to LeRobot datasets, check them, and predict a policy's stutter."""

from typing import TYPE_CHECKING

from fr3ds.errors import DataError, Fr3dsError, UsageError
from fr3ds.lazy import lazy_names

if TYPE_CHECKING:
    from fr3ds import csp, fdn
    from fr3ds.commands.convert import convert
    from fr3ds.commands.demo import demo
    from fr3ds.commands.identify import identify
    from fr3ds.commands.push import push
    from fr3ds.commands.report import report
    from fr3ds.commands.sample import sample
    from fr3ds.commands.simulate_chunks import simulate_chunks
    from fr3ds.commands.simulate_filter import simulate_filter
    from fr3ds.commands.validate import validate
    from fr3ds.follower.demonstrations import load_demonstrations
    from fr3ds.follower.filter import respond
    from fr3ds.follower.parameters import JointFilter

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "Fr3dsError",
    "JointFilter",
    "UsageError",
    "convert",
    "csp",
    "demo",
    "fdn",
    "identify",
    "load_demonstrations",
    "push",
    "report",
    "respond",
    "sample",
    "simulate_chunks",
    "simulate_filter",
    "validate",
]
__getattr__ = lazy_names(
    __name__,
    {name: f"commands.{name}" for name in __all__}
    | {"JointFilter": "follower.parameters", "load_demonstrations": "follower.demonstrations"}
    | {"respond": "follower.filter", "csp": "csp", "fdn": "fdn"},
)


def __dir__() -> list[str]:
    return __all__
