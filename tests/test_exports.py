import subprocess
import sys

import pytest

import fr3ds


def test_importing_fr3ds_imports_nothing_else():
    code = "import sys, fr3ds; fr3ds.csp, fr3ds.fdn; print(sorted(m for m in sys.modules if m.startswith(('fr3ds.', 'numpy'))))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "['fr3ds.csp', 'fr3ds.fdn']"


@pytest.mark.parametrize("package", [fr3ds, fr3ds.csp, fr3ds.fdn], ids=lambda package: package.__name__)
def test_every_name_resolves(package):
    assert all(getattr(package, name) for name in package.__all__) and not hasattr(package, "nothing")


def test_namesakes_stay_apart():
    assert (fr3ds.csp.spectrum.__module__, fr3ds.fdn.spectrum.__module__) == (
        "fr3ds.commands.csp_spectrum",
        "fr3ds.commands.fdn_spectrum",
    )
