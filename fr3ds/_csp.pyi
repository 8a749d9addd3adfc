# The names of fr3ds.csp.
from .commands.csp_augment import augment as augment
from .commands.csp_divergence import divergence as divergence
from .commands.csp_spectrum import spectrum as spectrum
from .csp.bands import dct as dct
from .csp.bands import idct as idct
from .csp.bands import join as join
from .csp.bands import split as split
from .csp.chunks import load_chunks as load_chunks
from .csp.noise import TeleopNoise as TeleopNoise
