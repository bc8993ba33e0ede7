"""railyardd on a simulated subnet."""

import json
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rig.programs import BIN, Result, Word, railyard_json, wait_for
from rig.subnet import Subnet


class Daemon:
    """Its StateDir is railyard/ in the subnet's sandbox, where a Cluster expects it too."""

    def __init__(self, subnet: Subnet, **settings: Word) -> None:
        self.subnet = subnet
        self.sandbox = subnet.sandbox
        self.state_dir = self.sandbox.dir / "railyard"
        self.map = self.state_dir / "map.json"
        self.config = self.sandbox.dir / "railyard.conf"
        self.log = self.sandbox.dir / "railyardd.log"
        self.process: subprocess.Popen[bytes] | None = None
        self.configure(**settings)

    def configure(self, **settings: Word) -> None:
        """Unless told otherwise, it sweeps only when a test asks."""
        lines = {"StateDir": self.state_dir, "ScanInterval": "1h", **settings}
        self.config.write_text("".join(f"{key}={value}\n" for key, value in lines.items()))

    def once(self, **options: Any) -> Result:
        return self.subnet.run(BIN / "railyardd", "--once", **options)

    def start(self, env: Mapping[str, str] | None = None) -> None:
        """Returns after the first sweep."""
        self.launch(env=env)
        self._wait_for_sweeps(1)

    def launch(self, *options: Word, env: Mapping[str, str] | None = None) -> None:
        (self.state_dir / "railyard.prom").unlink(missing_ok=True)
        self.log.write_text("")
        note_pid = ("sh", "-c", 'echo $$ >railyardd.pid; exec "$@"', "sh")
        command = (*note_pid, *self.subnet.prefix, BIN / "railyardd", *options)
        self.process = self.sandbox.spawn(*command, log=self.log, env=env)

    def pid(self) -> int:
        """As the sandbox numbers it."""
        return int((self.sandbox.dir / "railyardd.pid").read_text())

    def signal(self, name: str) -> None:
        self.sandbox.run("sh", "-c", f"kill -{name} {self.pid()}")

    def sweep(self) -> None:
        """Send SIGHUP, and wait for the sweep."""
        done = self.sweeps()
        self.signal("HUP")
        self._wait_for_sweeps(done + 1)

    def stop(self, signal: str = "TERM") -> int:
        assert self.process is not None
        process, self.process = self.process, None
        if process.poll() is None:
            self.signal(signal)
        return process.wait(timeout=60)

    def _wait_for_sweeps(self, count: int) -> None:
        def done() -> bool:
            assert self.process is not None
            assert self.process.poll() is None, self.log.read_text()
            return self.sweeps() >= count

        wait_for(done, "a sweep")

    def metrics(self) -> dict[str, float]:
        path = self.state_dir / "railyard.prom"
        lines = path.read_text().splitlines() if path.exists() else []
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples}

    def sweeps(self) -> int:
        return int(sum(n for name, n in self.metrics().items() if "_sweeps_total" in name))

    def status(self) -> Any:
        return json.loads((self.state_dir / "status.json").read_text())

    def findings(self) -> list[dict[str, Any]]:
        return list(railyard_json("check", "--map", self.map, status=None)["findings"])

    def lid_of(self, switch: str) -> str:
        dump = self.subnet.run("ibnetdiscover").stdout
        return str(re.findall(rf'^Switch\s+\d+ "{switch}".* lid (\d+)', dump, re.M)[0])

    def groups(self) -> dict[str, list[str]]:
        groups = railyard_json("show", "--map", self.map)["groups"]
        return {group["name"]: group["nodes"] for group in groups}


class Cabling:
    """Looks up ibsim's names for devices and ports in a generated dump."""

    def __init__(self, dump: Path) -> None:
        self.text = dump.read_text()

    def hca(self, node: str, rail: int) -> str:
        return self._record(node, rail)[0]

    def leaf(self, node: str, rail: int) -> str:
        return self._record(node, rail)[1]

    def leaf_port(self, node: str, rail: int) -> int:
        return int(self._record(node, rail)[2])

    def cable(self, node: str, rail: int) -> str:
        """The leaf's end, as ibsim's console takes it."""
        return f'"{self.leaf(node, rail)}"[{self.leaf_port(node, rail)}]'

    def uplinks(self, leaf: str) -> list[tuple[int, str]]:
        """The leaf's ports that lead to a switch, and those switches."""
        record = re.split(rf'^Switch\s+\d+ "{leaf}"', self.text, flags=re.M)[1].split("\n\n")[0]
        return [(int(n), peer) for n, peer in re.findall(r'^\[(\d+)\]\s*"(S-\w+)"', record, re.M)]

    def _record(self, node: str, rail: int) -> tuple[str, ...]:
        pattern = rf'^Ca\s+\d+ "(H-\w+)"\s+# "{node} mlx5_{rail}".*\n.*?"(S-\w+)"\[(\d+)\]'
        found = re.search(pattern, self.text, re.M)
        assert found, f"the dump has no cable for {node} mlx5_{rail}"
        return found.groups()
