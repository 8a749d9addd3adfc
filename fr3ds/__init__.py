"""Convert robot demonstration logs to LeRobot datasets, check them, and predict a policy's stutter."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fr3ds.errors import DataError, Fr3dsError, UsageError

if TYPE_CHECKING:
    from fr3ds.commands.convert import convert
    from fr3ds.commands.demo import demo
    from fr3ds.commands.simulate_chunks import simulate_chunks
    from fr3ds.commands.validate import validate

__version__ = "0.1.0"
__all__ = ["DataError", "Fr3dsError", "UsageError", "convert", "demo", "simulate_chunks", "validate"]


def __getattr__(name: str) -> Any:
    """Import a command on first use, so that `import fr3ds` and `fr3ds --help` stay instant."""
    if name in __all__:
        return getattr(import_module(f"fr3ds.commands.{name}"), name)
    raise AttributeError(f"module 'fr3ds' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
