import pytest

from pacsai.config.destinations import Destination, DicomAddress, parse_send_to
from pacsai.config.section import ConfigError
from pacsai.config.settings import load_settings


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("ORTHANC@127.0.0.1:4242", ("ORTHANC", "127.0.0.1", 4242)),
        (" MY PACS @ pacs.example.org:104 ", ("MY PACS", "pacs.example.org", 104)),
        ("A@B@[::1]:65535", ("A@B", "::1", 65535)),
    ],
)
def test_addresses(text, parts):
    assert DicomAddress.parse(text) == DicomAddress(*parts)


@pytest.mark.parametrize(
    "text",
    ["", "pacs:104", "A@pacs", "A@:104", "A@pacs:0", "A@pacs:65536", "A@a..b:1", "A" * 17 + "@h:1", "É@h:1"],
)
def test_a_bad_address_says_what_a_good_one_is(text):
    with pytest.raises(ConfigError, match="AET@HOST:PORT"):
        parse_send_to([text])


def test_send_to_names_do_not_collide():
    assert list(parse_send_to(["ORTHANC@a:1", "ORTHANC@a:1"])) == ["orthanc"]
    assert list(parse_send_to(["P@a:1", "P@b:1", "../Q@a:1"])) == ["p_a_1", "p_b_1", "q"]
    assert len(parse_send_to(["A-B@h:1", "A_B@h:1", "a b@h:1"])) == 3


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('address = "https://pacs/dicom-web"', "set protocol"),
        ('address = "pacs/dicom-web"\nprotocol = "dicomweb"', "expected a URL"),
        ('address = "https://me:hunter2@pacs/"\nprotocol = "fhir"', "not in the URL"),
        ('address = "http://pacs/"\nprotocol = "fhir"\ntls = true', "https://"),
        ('address = "https://pacs/"\nprotocol = "fhir"\ntoken = "Bearer hunter2"', "without the word Bearer"),
        ('address = "https://pacs/"\nprotocol = "fhir"\npassword = "hunter2"', "both a username"),
        ('address = "https://pacs:hunter2/"\nprotocol = "fhir"', "expected a URL"),
        ('address = "ris:2575"\nprotocol = "hl7"\nkinds = ["sr"]', "kinds applies only"),
        ('address = "A@pacs:104"\nkinds = ["report"]', "'heatmap'"),
        ('address = "A@pacs:104"\ncomitment = true', "Did you mean 'commitment'"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_repeated(tmp_path, table, message):
    (tmp_path / "pacsai.toml").write_text(f"[destinations.main]\n{table}\n")
    with pytest.raises(ConfigError, match=message) as raised:
        load_settings(tmp_path / "pacsai.toml")
    assert "destinations.main" in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_secret_can_come_from_the_environment(tmp_path, monkeypatch):
    (tmp_path / "pacsai.toml").write_text(
        '[destinations.hook]\nprotocol = "webhook"\naddress = "https://h/hunter2"'
    )
    monkeypatch.setenv("PACSAI_DESTINATIONS__HOOK__TOKEN", "hunter2\n")
    settings = load_settings(tmp_path / "pacsai.toml")
    assert settings.destinations["hook"].token.get_secret_value() == "hunter2"
    assert "hunter2" not in repr(settings) + settings.destinations["hook"].shown_address


def test_names_may_be_typed_in_any_case():
    destination = Destination(address="http://pacs/dicom-web", protocol="DICOMweb", kinds=["SR", "Seg"])
    assert (destination.protocol, destination.kinds) == ("dicomweb", {"sr", "seg"})
