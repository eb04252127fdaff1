import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from pacsai.config.settings import Settings, load_settings
from pacsai.errors import PacsaiError


@pytest.fixture
def load(tmp_path):
    def load(content, **flags):
        path = tmp_path / "pacsai.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(path, **flags)

    return load


def test_the_defaults_stay_on_this_machine_and_send_nothing():
    settings = load_settings()
    assert (settings.ae_title, settings.port, settings.http_port) == ("PACSAI", 11112, 8080)
    assert settings.listener.host == settings.dashboard.host == "127.0.0.1"
    assert not settings.destinations


def test_a_flag_beats_a_variable_which_beats_the_file(load, monkeypatch):
    monkeypatch.setenv("PACSAI_PORT", "2")
    monkeypatch.setenv("PACSAI_HTTP_PORT", "2")
    monkeypatch.setenv("PACSAI_WORKER__THREADS", "2")
    monkeypatch.setenv("PACSAI_BROKER", "")
    text = 'ae_title = "FILE"\nport = 3\nhttp_port = 3\n[worker]\nthreads = 3\ntries = 5'
    settings = load(text, port=0, ae_title=None, send_to=[])
    assert (settings.port, settings.http_port, settings.ae_title) == (0, 2, "FILE")
    assert (settings.worker.threads, settings.worker.tries, settings.broker) == (2, 5, None)


def test_a_variable_names_the_file_and_supplies_its_secret(tmp_path, monkeypatch):
    path = tmp_path / "node.toml"
    path.write_text('[destinations.Cloud]\nprotocol = "dicomweb"\naddress = "https://pacs.example.org/dw"')
    monkeypatch.setenv("PACSAI_CONFIG", str(path))
    monkeypatch.setenv("PACSAI_DESTINATIONS__CLOUD__TOKEN", "12345")
    monkeypatch.setenv("PACSAI_LISTENER__ALLOWED_CALLERS", '["PACS@10.0.0.5"]')
    settings = load_settings()
    assert settings.destinations["Cloud"].token.get_secret_value() == "12345"
    assert list(settings.listener.allowed_callers) == ["PACS@10.0.0.5"]


def test_send_to_adds_to_the_destinations_from_any_source(load, monkeypatch):
    text = 'send_to = "FILE@host:1"\n[destinations.archive]\naddress = "ARCHIVE@host:1"'
    assert set(load(text).destinations) == {"archive", "file"}
    monkeypatch.setenv("PACSAI_SEND_TO", "A@host:1, B@host:2")
    assert set(load(text).destinations) == {"archive", "a", "b"}
    assert set(load(text, send_to=["FLAG@host:1"]).destinations) == {"archive", "flag"}


def test_a_path_counts_from_the_file_and_a_flags_from_the_working_directory(load, tmp_path):
    assert load('data_dir = "here"').data_dir == tmp_path / "here"
    assert load('data_dir = "here"', data_dir=Path("there")).data_dir == Path.cwd() / "there"
    assert load('data_dir = "~/data"').data_dir == Path.home() / "data"


def test_a_file_as_notepad_saves_it(load):
    settings = load('\ufeff# Röntgen\r\nport = "104"\r\nlog_level = "DEBUG"\r\nae_title = "AI "\r\n')
    assert (settings.port, settings.log_level, settings.ae_title) == (104, "debug", "AI")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prot = 104", "Did you mean 'port'"),
        ("http-port = 80", "Did you mean 'http_port'"),
        ("[workers]", "Did you mean 'worker'"),
        ("[worker]\nthread = 2", "worker: unknown setting 'thread'"),
        ("[rules]\nminimum_ages = 2", "minimum_ages"),
        ("[worker]\nport = 104", "belongs above the first table"),
        ('host = "0.0.0.0"', "belongs under [listener] or [dashboard]"),
        ("port = 70000", "port: Input should be less than or equal to 65535"),
        ("port = true", "port: must be a number"),
        ("worker = 3", "worker: "),
        ("[retention]\nfile_days = inf", "retention.file_days"),
        ('ae_title = "SEVENTEEN_LETTERS"', "1 to 16"),
        ('data_dir = ""', "data_dir: must not be empty"),
        ('data_dir = "~no-such-user/x"', "data_dir"),
        ('data_dir = "C:\\temp"', "single quotes"),
        ('send_to = ["PACS:104"]', "AET@HOST:PORT"),
        ('broker = "localhost:6379"', "redis://HOST:PORT"),
        ("ae_title = PACSAI", "line 1"),
        ("port = 104".encode("utf-16"), "Save it as UTF-8"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_fault_in_the_file_is_named(load, content, message):
    with pytest.raises(PacsaiError, match=re.escape(message)):
        load(content)


def test_a_mistyped_variable_or_file_name_is_an_error(monkeypatch, tmp_path):
    with pytest.raises(PacsaiError, match="No such file"):
        load_settings(tmp_path / "missing.toml")
    monkeypatch.setenv("PACSAI_DATADIR", "/srv")
    with pytest.raises(PacsaiError, match="Did you mean 'data_dir'"):
        load_settings()


def test_secrets_stay_out_of_errors_and_reprs(load):
    assert "hunter2" not in repr(
        load('broker = "redis://:hunter2@h"\ndatabase = "postgresql://u:hunter2@h/d"')
    )
    for broker in ("amqp://:hunter2@h", "redis://user:hunter2/x@h"):
        with pytest.raises(PacsaiError) as error:
            load(f'broker = "{broker}"')
        assert "hunter2" not in str(error.value)


def test_every_setting_is_in_the_docs():
    docs = "".join(path.read_text() for path in (Path(__file__).parents[2] / "docs").glob("*.md"))
    sections = [
        field.default for field in Settings.model_fields.values() if isinstance(field.default, BaseModel)
    ]
    names = {name for model in (Settings, *map(type, sections)) for name in model.model_fields}
    assert [name for name in sorted(names) if not re.search(rf"[`\[.]{name}[`\].]", docs)] == []
