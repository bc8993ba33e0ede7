"""One guest serves every test of this folder, because a boot is costly."""

import shutil
import tempfile
from pathlib import Path

import pytest

from rig.guest import Guest


@pytest.fixture(scope="session")
def guest():
    """Has the devices n1r0 to n4r1. A test leaves them as it found them."""
    if not shutil.which("qemu-system-x86_64"):
        pytest.skip("QEMU is not installed")
    folder = Path(tempfile.mkdtemp(prefix="ry-"))
    folder.chmod(0o755)
    machine = Guest(folder)
    try:
        machine.rails("create", 4, 2)
        yield machine
    finally:
        machine.close()
        shutil.rmtree(folder)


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
