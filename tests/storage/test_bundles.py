import pytest

from pacsai.errors import BundleError
from pacsai.inference.bundle import Bundle
from pacsai.storage import bundles
from pacsai.storage.schema import BundleRole, InstalledBundle
from tests.storage.helpers import other_bundle, rows


def versions(store):
    return {bundle.role: bundle.version for bundle in rows(store, InstalledBundle) if bundle.role}


def test_shadow_promote_and_roll_back_twice(any_store, tmp_path):
    one, two, three = (bundles.install(any_store, other_bundle(tmp_path / v, v).directory) for v in "123")
    bundles.promote(any_store, one.digest)
    bundles.shadow(any_store, two.digest)
    assert versions(any_store) == {BundleRole.ACTIVE: "1", BundleRole.SHADOW: "2"}
    with pytest.raises(BundleError, match="active bundle"):
        bundles.shadow(any_store, one.digest)
    for bundle in (two, three, three):
        bundles.promote(any_store, bundle.digest)
    assert versions(any_store) == {BundleRole.ACTIVE: "3"}
    assert [bundles.roll_back(any_store).version for _ in range(2)] == ["2", "1"]
    with pytest.raises(BundleError, match="No other bundle"):
        bundles.roll_back(any_store)
    with pytest.raises(BundleError, match="not installed"):
        bundles.promote(any_store, "0" * 64)
    assert versions(any_store) == {BundleRole.ACTIVE: "1"}


def test_a_restart_or_an_upgrade_keeps_the_administrators_choice(store, tmp_path, monkeypatch):
    first, upgraded, again, chosen = (other_bundle(tmp_path / v, v).directory for v in "1234")
    real_open = Bundle.open

    def start(shipped, configured=None):
        monkeypatch.setattr(Bundle, "open", lambda directory=None: real_open(directory or shipped))
        bundles.adopt(store, configured)
        return versions(store)[BundleRole.ACTIVE]

    assert [start(first), start(upgraded)] == ["1", "2"]
    bundles.roll_back(store)
    assert [start(upgraded), start(again), start(again, chosen)] == ["1", "1", "4"]
    bundles.roll_back(store)
    assert start(again, chosen) == "1"


def test_installing_again_mends_a_damaged_copy(store):
    copy = bundles.directory(store, bundles.install(store, None).digest)
    next(copy.glob("*.onnx")).write_bytes(b"damaged")
    bundles.install(store, None)
    assert Bundle.open(copy).identity == Bundle.open().identity
