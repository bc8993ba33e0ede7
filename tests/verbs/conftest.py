"""One guest serves every test of this folder, because a boot is costly."""

import shutil

import pytest

from rig.guest import guest_with_rails


@pytest.fixture(scope="session")
def guest():
    """A test leaves its devices as it found them."""
    if not shutil.which("qemu-system-x86_64"):
        pytest.skip("QEMU is not installed")
    with guest_with_rails() as machine:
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
