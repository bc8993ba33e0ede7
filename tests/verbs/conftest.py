"""One guest serves every test of this folder, because a boot is costly."""

from pathlib import Path

import pytest

from rig.guest import guest_with_rails
from rig.programs import run


@pytest.fixture(scope="session")
def guest():
    """A test leaves its devices as it found them."""
    with guest_with_rails(4, 2) as machine:
        yield machine


@pytest.fixture
def fault(guest):
    """Breaks a device until the test ends, as in fault("slow", "n2r1")."""
    broken = []

    def inject(kind, device):
        broken.append(device)
        guest.rails(kind, device)

    yield inject
    if broken:
        guest.rails("repair", *broken)


@pytest.fixture(scope="session")
def fake_cuda(guest):
    """Gives the variables that load fake_cuda.c as libcuda, with these GPUs."""
    library = guest.dir / "libcuda.so.1"
    source = Path(__file__).with_name("fake_cuda.c")
    run("cc", "-shared", "-fPIC", "-Wall", "-Wl,-soname,libcuda.so.1", source, "-o", library)
    loading = {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    return lambda bus_ids: loading | {"FAKE_GPUS": ",".join(bus_ids).upper()}
