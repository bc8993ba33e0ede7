"""The alert rules and the dashboard in a real Prometheus, on the metrics that railyardd wrote."""

import json
import re
import shutil
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from rig.history import cost, history, job
from rig.programs import SOURCE, generate_map, railyard, wait_for

RULES = SOURCE / "contrib" / "railyard-alerts.yml"
DASHBOARD = json.loads((SOURCE / "contrib" / "railyard-dashboard.json").read_text())

pytestmark = pytest.mark.skipif(
    not shutil.which("prometheus"), reason="needs Debian's package prometheus"
)


class Prometheus:
    """It scrapes `metrics` from a server of the test's own. Both listen on loopback alone."""

    def __init__(self, folder):
        self.metrics, self.version = "", 0
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.end_headers()
                self.wfile.write(owner.metrics.encode())

        self.server = HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever).start()
        self.instance = f"127.0.0.1:{self.server.server_port}"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [
                {"job_name": "node", "static_configs": [{"targets": [self.instance]}]}
            ],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        options = {
            "config.file": folder / "prometheus.yml",
            "storage.tsdb.path": folder / "data",
            "web.listen-address": self.address,
        }
        self.process = subprocess.Popen(["prometheus", *(f"--{k}={v}" for k, v in options.items())])

    def close(self):
        self.process.terminate()
        self.process.wait()
        self.server.shutdown()
        self.server.server_close()

    def get(self, path, **query):
        url = f"http://{self.address}/api/v1/{path}?{urlencode(query)}"
        with build_opener(ProxyHandler({})).open(url) as answer:
            return json.load(answer)["data"]

    def query(self, expression):
        return self.get("query", query=expression.replace("$instance", self.instance))["result"]

    def alerts_on(self, metrics):
        """The name and summary of each that is pending or firing, given `metrics`."""
        self.version += 1
        self.metrics = f"{metrics}test_version {self.version}\n"

        def scraped():
            try:
                return self.query(f"test_version == {self.version}")
            except URLError:
                return False

        def evaluation():
            return self.get("rules")["groups"][0]["lastEvaluation"]

        wait_for(scraped, "a scrape")
        for _ in range(2):
            last = evaluation()
            wait_for(lambda last=last: evaluation() != last, "the rules to be evaluated")
        assert {rule["health"] for rule in self.get("rules")["groups"][0]["rules"]} == {"ok"}
        alerts = self.get("alerts")["alerts"]
        return sorted((one["labels"]["alertname"], one["annotations"]["summary"]) for one in alerts)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    started = Prometheus(tmp_path_factory.mktemp("prometheus"))
    yield started
    started.close()


def written_by(daemon):
    return (daemon.state_dir / "railyard.prom").read_text()


def test_a_dead_leaf_is_one_alert_and_a_stale_map_another(daemon, prometheus):
    daemon.start()
    sound = written_by(daemon)
    before = prometheus.alerts_on(sound)
    # The first map is a change of structure.
    assert {name for name, _ in before} <= {"RailyardStructureChanged"}
    daemon.subnet.type(f'Unlink "{daemon.cabling.leaf("n9", 2)}"')
    daemon.sweep()
    (finding,) = daemon.findings()
    assert daemon.metrics()["railyard_nodes_unhealthy"] == 4
    ((name, summary),) = set(prometheus.alerts_on(written_by(daemon))) - set(before)
    assert name == "RailyardCriticalFinding" and f"railyard check {finding['id']}" in summary
    fresh = "\nrailyardd_map_fresh_until_timestamp_seconds "
    stale = re.sub(f"{fresh}.*", f"{fresh}{time.time() - 1}", sound)
    assert [name for name, _ in set(prometheus.alerts_on(stale)) - set(before)] == [
        "RailyardMapStale"
    ]


def test_faults_nvlink_and_idled_gpus_raise_alerts_and_fill_every_panel(
    daemon, prometheus, tmp_path
):
    daemon.start()
    own = "".join(re.findall(r"(?m)^railyardd_.*\n", written_by(daemon)))
    faults = ("--slow=n9:1", "--degraded-nvlink=n1", "--degraded-nvlink=n2")
    rail_map = generate_map(
        tmp_path, "--nvl72", "--groups=2", "--nodes-per-group=8", "--domain-size=4", *faults
    )
    jobs = [
        job(1, verdict=f"placed {cost()} slowdown=1.25 held_gpu_s={20 * 3600}", gpus=100),
        job(2, verdict=f"placed {cost()} held_gpu_s={20 * 3600}", gpus=2000, partition="busy"),
    ]
    metrics = railyard("export", "--map", rail_map, "--format=prometheus").stdout
    metrics += railyard(
        "report", "--history", history(tmp_path, jobs), "--format=prometheus"
    ).stdout
    alerts = [one for one in prometheus.alerts_on(own + metrics) if "Structure" not in one[0]]
    assert [(name, summary.split(".")[0].split(",")[0]) for name, summary in alerts] == [
        ("RailyardFault", "slow_link at n9"),
        ("RailyardNvlinkUnhealthy", "2 of the nodes in nvl0 have bad NVLink"),
        ("RailyardWaitingIdlesGpus", "Waiting jobs idled 20 GPU-hours of gpu in a day"),
    ]
    answers = {p["title"]: prometheus.query(p["targets"][0]["expr"]) for p in DASHBOARD["panels"]}
    assert [title for title, series in answers.items() if not series] == []
    for title, value in {
        "Critical findings": 0,
        "Faults": 3,
        "Nodes with bad NVLink": 2,
        "GPU-hours lost in a day": 60,
        "GPU-hours idled by waiting in a day": 40,
    }.items():
        assert float(answers[title][0]["value"][1]) == pytest.approx(value)
    metric, label = re.findall(r"\w+", DASHBOARD["templating"]["list"][1]["query"])[1:]
    assert prometheus.get(f"label/{label}/values", **{"match[]": metric}) == [prometheus.instance]
    assert [name for name, _ in prometheus.alerts_on("")] == ["RailyardMetricsMissing"]
