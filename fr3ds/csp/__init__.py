"""CSP (arXiv 2606.29570): action chunks as a coarse and a fine band of their spectrum."""

from typing import TYPE_CHECKING

from fr3ds.lazy import lazy_names

if TYPE_CHECKING:
    from fr3ds.commands.csp_augment import augment
    from fr3ds.commands.csp_divergence import divergence
    from fr3ds.commands.csp_spectrum import spectrum
    from fr3ds.csp.bands import dct, idct, join, split
    from fr3ds.csp.chunks import load_chunks
    from fr3ds.csp.noise import TeleopNoise

__all__ = ["TeleopNoise", "augment", "dct", "divergence", "idct", "join", "load_chunks", "spectrum", "split"]
__getattr__ = lazy_names(
    __name__,
    {name: f"commands.csp_{name}" for name in ("augment", "divergence", "spectrum")}
    | dict.fromkeys(("dct", "idct", "join", "split"), "csp.bands")
    | {"load_chunks": "csp.chunks", "TeleopNoise": "csp.noise"},
)
