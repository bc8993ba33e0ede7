"""Fixtures for every integration test."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from rig.cluster import Cluster
from rig.programs import DATA
from rig.sandbox import Sandbox

# railyardd refuses files that their group may write.
os.umask(0o022)

open_boxes = []


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """A cluster's logs go with it, so the report of a failure quotes them."""
    report = (yield).get_result()
    for box in open_boxes:
        if report.failed and isinstance(box, Cluster):
            report.sections.append((f"cluster {box.dir}", box.situation()))


@contextmanager
def sandboxes():
    """Gives a factory, and closes all that it made. Slurm's sockets need the short paths."""
    made = []

    def make(kind, *arguments, **options):
        folder = Path(tempfile.mkdtemp(prefix="ry-"))
        folder.chmod(0o755)
        made.append(kind(folder, *arguments, **options))
        open_boxes.append(made[-1])
        return made[-1]

    try:
        yield make
    finally:
        for box in made:
            open_boxes.remove(box)
            box.close()
            shutil.rmtree(box.dir)


@pytest.fixture
def sandbox():
    with sandboxes() as make:
        yield make(Sandbox)


@pytest.fixture
def new_cluster():
    """Takes Cluster's arguments, less the folder. The cluster lasts for the test."""
    with sandboxes() as make:
        yield lambda *arguments, **options: make(Cluster, *arguments, **options)


@pytest.fixture(scope="module")
def module_cluster():
    """As new_cluster, for a cluster that a file's tests share."""
    with sandboxes() as make:
        yield lambda *arguments, **options: make(Cluster, *arguments, **options)


@pytest.fixture(scope="session")
def public_data():
    """Gives the path of a public data file, or skips the test."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not under RAILYARD_TEST_DATA")
        return DATA / name

    return find
