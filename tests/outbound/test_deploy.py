"""deploy/, as far as it can be checked without a container engine or a cluster."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from pacsai.config.settings import load_settings

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
SECRETS = ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "ORTHANC_PASSWORD")


def run(tool, *arguments, **options):
    """These tools are no peers of the node, so one that is missing skips its test even in CI."""
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    return subprocess.run([tool, *map(str, arguments)], capture_output=True, text=True, **options)


def test_the_images_and_composes_variables_are_settings(monkeypatch):
    services = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]
    variables = dict(re.findall(r"(PACSAI_\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text()))
    for name, value in (variables | services["worker"]["environment"]).items():
        monkeypatch.setenv(name, re.sub(r"\$\{.*?\}", "secret", value))
    settings = load_settings(DEPLOY / "compose/pacsai.toml")
    assert (settings.worker.device, settings.broker) == ("cuda", "redis://:secret@redis:6379/0")
    assert services["serve"]["volumes"][0] == f"data:{settings.data_dir.parent}"


def test_compose_has_no_default_secret_and_publishes_only_to_loopback():
    text = (DEPLOY / "compose/compose.yaml").read_text()
    assert set(re.findall(r"\$\{(\w+)(:\?)?", text)) == {(name, ":?") for name in SECRETS}
    ports = [
        port for service in yaml.safe_load(text)["services"].values() for port in service.get("ports", ())
    ]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)


def test_compose_accepts_its_files_only_with_every_secret():
    if run("docker-compose", "version", "--short").stdout.startswith("1."):
        pytest.skip("the files need Compose 2 or later")

    def config(secrets):
        environment = {"PATH": os.environ["PATH"]} | dict.fromkeys(secrets, "secret")
        files = ["--env-file", os.devnull, "-f", "compose.yaml", "-f", "gpu.yaml"]
        return run("docker-compose", *files, "config", cwd=DEPLOY / "compose", env=environment)

    assert yaml.safe_load(config(SECRETS).stdout)["services"]["worker"]["build"]["target"] == "cuda"
    for secret in SECRETS:
        assert secret in config(set(SECRETS) - {secret}).stderr


def test_kubernetes_manifests_match_the_api_schema():
    folder = DEPLOY / "kubernetes"
    assert load_settings(folder / "pacsai.toml").listener.allowed_callers
    for name in yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]:
        for resource in yaml.safe_load_all((folder / name).read_text()):
            kubernetes_validate.validate(resource, "1.30", strict=True)
            if resource["kind"] == "Deployment":
                assert resource["spec"]["template"]["spec"]["enableServiceLinks"] is False


def test_systemd_accepts_the_units(tmp_path):
    for unit in (DEPLOY / "systemd").glob("*.service"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/pacsai/bin/pacsai", sys.executable))
    verified = run(
        "systemd-analyze", "verify", tmp_path / "pacsai.service", tmp_path / "pacsai-worker@0.service"
    )
    assert verified.returncode == 0 and "pacsai" not in verified.stderr, verified.stderr


def test_alerts_fire_when_they_should():
    tested = run("promtool", "test", "rules", Path(__file__).with_name("alert_cases.yml"))
    assert tested.returncode == 0, tested.stdout + tested.stderr
