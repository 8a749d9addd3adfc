"""Convert robot demonstration logs to LeRobot datasets, check them, and predict a policy's stutter."""

import lazy_loader

__version__ = "0.1.0"

# The names are listed in __init__.pyi and imported on first use, so that `fr3ds --help` stays instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
