"""Import a package's names on first use, so that `import fr3ds` and `fr3ds --help` stay instant."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_names(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`. `homes` has the module, under `fr3ds`, that defines each name or is it."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(f"fr3ds.{homes[name]}")
        return module if module.__name__ == f"{package}.{name}" else getattr(module, name)

    return find
