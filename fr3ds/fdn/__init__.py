"""FDN (Lee et al., arXiv 2604.12905): estimate the next second of the wrench from proprioception."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fr3ds._fdn import *  # noqa: F403
else:
    import lazy_loader

    # A stub can only name what lies below it, and the commands do not lie below this package.
    _find_name, _, _names = lazy_loader.attach_stub("fr3ds", str(Path(__file__).parents[1] / "_fdn.pyi"))
    _find_module, _, _modules = lazy_loader.attach(__name__, ["filters", "metrics"])
    __all__ = _names + _modules

    def __getattr__(name: str) -> Any:
        return _find_name(name) if name in _names else _find_module(name)
