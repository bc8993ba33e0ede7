"""One guest serves every test of this folder, because a boot is costly."""

import pytest

from rig.guest import guest_with_rails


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
