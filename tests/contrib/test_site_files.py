"""The files that a site installs, each read by the program that it is for."""

import re

from rig.programs import BIN, SOURCE, railyard, run


def test_prometheus_accepts_the_alert_rules():
    rules = SOURCE / "contrib" / "railyard-alerts.yml"
    assert "8 rules found" in run("promtool", "check", "rules", rules).stdout


def test_systemd_accepts_the_unit_and_rates_it_as_confined(tmp_path):
    unit = tmp_path / "railyardd.service"
    unit.write_text((SOURCE / "etc" / unit.name).read_text().replace("/usr/bin/", f"{BIN}/"))
    assert unit.name not in run("systemd-analyze", "verify", "--man=no", unit).stderr
    run("systemd-analyze", "security", "--offline=yes", "--threshold=25", unit)


def test_the_sample_configuration_is_valid_with_every_line_enabled(tmp_path):
    sample = (SOURCE / "etc" / "railyard.conf").read_text()
    (tmp_path / "railyard.conf").write_text(re.sub(r"(?m)^#(\w+=)", r"\1", sample))
    (tmp_path / "slurm.conf").write_text("SlurmctldHost=localhost\nPluginDir=/none\n")
    report = railyard("doctor", "--slurm-conf", tmp_path / "slurm.conf", status=1).stdout
    assert report.split()[:2] == ["ok", "config"]


def test_the_manual_lists_every_key_command_and_option():
    sources = "".join(file.read_text() for file in (SOURCE / "topo" / "config").glob("config*.cpp"))
    keys = re.findall(r'(?:_key\(|\{)\s*"([A-Z][A-Za-z]+)"(?!, SIG)', sources)
    manual = (SOURCE / "docs" / "configuration.md").read_text()
    assert len(keys) > 20
    assert [key for key in keys if f"`{key}`" not in manual] == []

    manual = (SOURCE / "docs" / "commands.md").read_text()
    for command in re.findall(r"(?m)^  ([a-z][a-z-]+)  ", railyard("--help").stdout):
        options = re.findall(r"(?m)^  (?:-\w,)?(--[a-z-]+)", railyard(command, "--help").stdout)
        assert [word for word in (f"railyard {command}", *options) if word not in manual] == []
