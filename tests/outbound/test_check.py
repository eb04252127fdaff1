import re
import shutil
import socket

import pytest
from typer.testing import CliRunner

from pacsai import logs
from pacsai.cli import app, probes
from pacsai.config.destinations import Destination
from pacsai.inference.bundle import Bundle
from pacsai.storage import bundles, outbox
from tests.outbound.outcomes import finish
from tests.peers import Receiver, Redis, free_port


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Returns the exit code, and each subject's grade and text."""
    monkeypatch.setattr(logs, "configure", lambda level: None)

    def run(*flags, config=""):
        (tmp_path / "pacsai.toml").write_text(f"port = 0\nhttp_port = 0\n{config}")
        own = ["--config", tmp_path / "pacsai.toml", "--data-dir", tmp_path / "data"]
        result = CliRunner().invoke(app, ["check", *map(str, [*own, *flags])], catch_exceptions=False)
        assert "hunter2" not in result.output
        rows = re.findall(r"^(\w+)  +(.+?)  +(.*(?:\n .*)*)", result.output, re.MULTILINE)
        return result.exit_code, {subject: f"{grade} {text}" for grade, subject, text in rows}

    return run


def test_a_good_set_up_passes_and_nothing_is_created_or_sent(check, receiver, postgres, tmp_path):
    with Redis(tmp_path / "redis") as redis:
        code, rows = check(
            "--send-to", receiver.address, "--broker", redis.url, "--database", postgres.new_database()
        )
    assert code == 0
    assert {"broker", "database", "bundle", "device", "disk", "destination receiver"} < set(rows)
    assert all(row.startswith("ok") for row in rows.values()), rows
    assert not (tmp_path / "data").exists() and not receiver.received


def test_a_database_out_of_reach_is_not_taken_for_a_new_one(check, tmp_path):
    # A loop of links keeps even root out.
    (tmp_path / "closed").symlink_to("closed")
    code, rows = check("--database", f"sqlite:///{tmp_path}/closed/pacsai.db")
    assert code == 1 and "Cannot reach" in rows["database"]


def test_every_fault_is_named_with_its_fix(check, receiver, tmp_path):
    damaged = shutil.copytree(Bundle.open().directory, tmp_path / "bundle")
    (damaged / Bundle.open().manifest.gate.file).write_bytes(b"")
    config = f"""
        bundle = "bundle"
        database = "postgresql://pacsai:hunter2@127.0.0.1:{free_port()}/pacsai"
        broker = "redis://:hunter2@127.0.0.1:{free_port()}"
        retention = {{reserve_mb = 10_000_000_000, keep_free_mb = 10_000_000_000}}
        destinations.typo.address = "RECIEVER@127.0.0.1:{receiver.port}"
        destinations.ris = {{protocol = "hl7", address = "127.0.0.1:{free_port()}"}}
    """
    code, rows = check(config=config)
    assert code == 1
    causes = {
        "bundle": "hash",
        "database": "refused",
        "broker": "refused",
        "disk": "new images are refused",
        "destination typo": "Called AE title not recognised",
        "destination ris": "refused",
    }
    for subject, cause in causes.items():
        assert re.match(f"FAILED .*{cause}.*\n +Fix: ", rows[subject]), rows[subject]


def test_bad_settings_end_the_check(check):
    code, rows = check("--send-to", "pacs:104")
    assert code == 1 and list(rows) == ["settings"] and "AET@HOST:PORT" in rows["settings"]


def test_warnings_about_a_node_in_use_do_not_fail(check, store):
    bundles.adopt(store, None)
    finish(store, {"old": Destination(address="OLD@127.0.0.1:1")})
    outbox.pause(store, "receiver")
    with socket.create_server(("127.0.0.1", 0)) as taken, Receiver() as receiver:
        code, rows = check("--port", taken.getsockname()[1], "--send-to", receiver.address)
    assert code == 0
    assert all(
        rows[subject].startswith("warning") for subject in ("DICOM port", "outbox old", "outbox receiver")
    )


def test_a_peer_that_lacks_a_kind_or_commitment_fails(receiver):
    with Receiver(sop_classes=["1.2.840.10008.5.1.4.1.1.7"]) as captures_only:
        assert (
            "not accept seg, sr" in probes._destination(Destination(address=captures_only.address), "A").text
        )
    assert (
        "commitment" in probes._destination(Destination(address=receiver.address, commitment=True), "A").text
    )
