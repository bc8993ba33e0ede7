"""Fixtures for railyardd under ibsim."""

import os
from pathlib import Path

import pytest

from rig.daemon import Cabling, Daemon
from rig.programs import railyard, run
from rig.subnet import Subnet

#: n1 to n16, with 64 cables to nodes and as many uplinks.
SMALL_FABRIC = ("--groups=4", "--nodes-per-group=4", "--rails=4")


@pytest.fixture
def simulate():
    """Gives a Daemon, not yet started, on a generated fabric in the given sandbox."""

    def make(sandbox, *options, **settings):
        dump = sandbox.dir / "fabric.ibnd"
        railyard("generate", *(options or SMALL_FABRIC), "-o", dump)
        cabling = Cabling(dump)
        sandbox.env["SIM_HOST"] = cabling.hca("n1", 0)
        daemon = Daemon(Subnet(sandbox, dump), **settings)
        daemon.cabling = cabling
        daemon.options = options or SMALL_FABRIC
        return daemon

    return make


@pytest.fixture
def daemon(simulate, sandbox):
    return simulate(sandbox)


@pytest.fixture(scope="session")
def intercept(tmp_path_factory):
    """Gives the environment that preloads intercept.c with the given variables."""
    library = tmp_path_factory.mktemp("intercept") / "intercept.so"
    source = Path(__file__).with_name("intercept.c")
    run("cc", "-shared", "-fPIC", "-Wall", "-o", library, source, "-ldl")
    preload = ":".join(filter(None, [os.environ.get("LD_PRELOAD"), str(library)]))
    return lambda **values: {"LD_PRELOAD": preload, **{k: str(v) for k, v in values.items()}}
