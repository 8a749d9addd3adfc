"""CSP (arXiv 2606.29570): action chunks as a coarse and a fine band of their spectrum."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fr3ds._csp import *  # noqa: F403
else:
    import lazy_loader

    # A stub can only name what lies below it, and the commands do not lie below this package.
    __getattr__, __dir__, __all__ = lazy_loader.attach_stub("fr3ds", str(Path(__file__).parents[1] / "_csp.pyi"))
