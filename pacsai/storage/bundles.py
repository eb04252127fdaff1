"""Which bundle the workers run, which they try in shadow, and the way back."""

import tempfile
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from pacsai.errors import BundleError
from pacsai.inference.bundle import MANIFEST, Bundle
from pacsai.storage.base import now
from pacsai.storage.database import insert
from pacsai.storage.schema import BundleRole, Fact, InstalledBundle
from pacsai.storage.spool import private, sync
from pacsai.storage.store import Store

_ROLES = select(InstalledBundle.role, InstalledBundle.digest).where(InstalledBundle.role.is_not(None))


def directory(store: Store, digest: str) -> Path:
    return store.data_dir / "bundles" / digest


def roles(session: Session) -> dict[BundleRole | None, str]:
    return dict(session.execute(_ROLES).all())


def install(store: Store, source: Path | None) -> InstalledBundle:
    """Checks a bundle and copies it to where every worker can read it. None is the shipped one."""
    bundle = Bundle.open(source)
    identity = bundle.identity
    try:
        Bundle.open(directory(store, identity.digest))
    except BundleError:
        _copy(bundle, directory(store, identity.digest))
    with store.db.write() as session:
        values = {"digest": identity.digest, "name": identity.name, "version": identity.version}
        session.execute(insert(session, InstalledBundle).values(values).on_conflict_do_nothing())
        return session.get_one(InstalledBundle, identity.digest)


def _copy(bundle: Bundle, target: Path) -> None:
    """File by file and the manifest last, so that two listeners can start at once and a repair is safe."""
    try:
        target.parent.mkdir(mode=0o700, exist_ok=True)
        target.mkdir(mode=0o700, exist_ok=True)
        for name in [*(network.file for network in bundle.manifest.networks), MANIFEST]:
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                draft = Path(scratch, name)
                with open(draft, "wb", opener=private) as file:
                    file.write((bundle.directory / name).read_bytes())
                sync(draft)
                draft.rename(target / name)
        for folder in (target, target.parent, target.parent.parent):
            sync(folder)
    except OSError as error:
        raise BundleError(f"cannot copy the bundle to {target}: {error.strerror}") from None


def adopt(store: Store, configured: Path | None) -> None:
    """Follows a change of the `bundle` setting, or of the shipped bundle.

    A restart or an upgrade never undoes an administrator's promotion or roll-back.
    """
    digest = install(store, configured).digest
    with store.db.write() as session:
        session.execute(insert(session, Fact).values(name="bundle", value="").on_conflict_do_nothing())
        last = session.get_one(Fact, "bundle", with_for_update=True)
        active = roles(session).get(BundleRole.ACTIVE)
        if active is None or (last.value != digest and (configured or active == last.value)):
            _assign(session, digest, BundleRole.ACTIVE).promoted_at = now()
        last.value = digest


def shadow(store: Store, digest: str | None) -> None:
    with store.db.write() as session:
        if digest is None:
            _vacate(session, BundleRole.SHADOW)
        elif digest == roles(session).get(BundleRole.ACTIVE):
            raise BundleError("The active bundle cannot also run in shadow.")
        else:
            _assign(session, digest, BundleRole.SHADOW)


def promote(store: Store, digest: str) -> None:
    with store.db.write() as session:
        _assign(session, digest, BundleRole.ACTIVE).promoted_at = now()


def previous(session: Session) -> InstalledBundle | None:
    """What `roll_back` would restore."""
    return session.scalars(
        select(InstalledBundle)
        .where(
            InstalledBundle.promoted_at.is_not(None), InstalledBundle.role.is_distinct_from(BundleRole.ACTIVE)
        )
        .order_by(InstalledBundle.promoted_at.desc())
    ).first()


def roll_back(store: Store) -> InstalledBundle:
    with store.db.write() as session:
        if (earlier := previous(session)) is None:
            raise BundleError("No other bundle has been active before this one.")
        session.execute(
            update(InstalledBundle).where(InstalledBundle.role == BundleRole.ACTIVE).values(promoted_at=None)
        )
        return _assign(session, earlier.digest, BundleRole.ACTIVE)


def _vacate(session: Session, role: BundleRole) -> None:
    session.execute(update(InstalledBundle).where(InstalledBundle.role == role).values(role=None))


def _assign(session: Session, digest: str, role: BundleRole) -> InstalledBundle:
    if (bundle := session.get(InstalledBundle, digest)) is None:
        raise BundleError("That bundle is not installed.")
    _vacate(session, role)
    bundle.role = role
    return bundle
