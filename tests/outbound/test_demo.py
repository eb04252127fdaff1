import re
import socket
import sys
from pathlib import Path

import pytest
import requests

from pacsai.cli import demonstration
from pacsai.config.settings import Settings
from pacsai.errors import PacsaiError
from tests.node import Command


def test_the_demo_shows_results_and_a_way_in_and_ignores_real_settings(tmp_path, receiver):
    flags = ["demo", "--port", 0, "--http-port", 0]
    with Command(tmp_path / "demo.log", flags, "Ctrl-C", {"PACSAI_SEND_TO": receiver.address}) as demo:
        output = demo.output()
        folder = Path(re.search(r"Results are in (\S+)\.", output)[1])
        assert len(list(folder.iterdir())) == 4
        assert requests.get(re.search(r"http\S+/welcome/\S+", output)[0], timeout=120).status_code == 200
    for words in ("4 results came back", "Segmentation Storage", "probability", "not for diagnosis"):
        assert words in output
    assert demo.process.returncode == 0
    assert not folder.exists() and not receiver.received


def test_a_taken_default_port_gives_way_to_any(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(Settings.model_fields["port"], "default", port)
        assert demonstration._free_or_any("port") == 0
    assert demonstration._free_or_any("port") == port


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "data_store", None)
    with pytest.raises(PacsaiError, match="`demo` extra"):
        demonstration.demonstrate(0, 0, once=True)
