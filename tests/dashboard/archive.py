"""A busy hospital's database, made up and written in bulk by SQL. It has no files."""

import json
import secrets
import shutil
from datetime import timedelta

from sqlalchemy import BigInteger, Text, case, cast, func, insert, literal, select, text

from pacsai.inference.bundle import MANIFEST, Bundle
from pacsai.storage import bundles, tallies
from pacsai.storage.audit import AuditEntry
from pacsai.storage.base import now
from pacsai.storage.feedback import Verdict
from pacsai.storage.schema import BundleRole, Delivery, Image, InstalledBundle, Result, ShadowScore

DAYS = 50
DEVICES = [f"PACS · ROOM{number}" for number in range(1, 7)]
FAMILIES = ["Adler", "Bianchi", "Costa", "Dubois", "Eriksen", "Fischer", "Garcia", "Haddad", "Ito", "Jansen"]
GIVEN = ["Ada", "Ben", "Chen", "Dara", "Eli", "Femi", "Gus"]
PRIME = 1_000_003


def another_bundle(directory, version="next"):
    """The shipped networks under another version, and so another digest."""
    shutil.copytree(Bundle.open().directory, directory)
    manifest = json.loads((directory / MANIFEST).read_text())
    (directory / MANIFEST).write_text(json.dumps(manifest | {"version": version}))
    return directory


def stored_reading(digest="0" * 64, pneumonia=(0.91, "present"), covid19=(0.03, "absent")):
    scores = {"pneumonia": pneumonia, "covid19": covid19, "control": (1 - pneumonia[0], "absent")}
    return {
        "findings": {
            label: {"probability": probability, "threshold": 0.5, "absent_below": 0.3, "call": call}
            for label, (probability, call) in scores.items()
        },
        "member_scores": {"global": {"pneumonia": 0.87, "covid19": 0.02}, "local": {"pneumonia": 0.94}},
        "sides_known": True,
        "opacity": None,
        "corrections": [],
        "novelty": 0.2,
        "model": {"name": "made-up", "version": "1", "digest": digest},
    }


def fill(store, images):
    """Adds images 1 to `images` with results, deliveries, shadow scores, feedback and audit entries."""
    bundles.adopt(store, None)
    shadow = bundles.install(store, another_bundle(store.data_dir / "candidate")).digest
    bundles.shadow(store, shadow)
    with store.db.write(durable=False) as session:
        if store.db.is_sqlite:
            session.execute(text("PRAGMA cache_size = -500000"))
        active = session.get_one(InstalledBundle, bundles.roles(session)[BundleRole.ACTIVE])
        active.promoted_at = now() - timedelta(days=DAYS + 1)
        for day in range(DAYS):
            first, last = images * day // DAYS + 1, images * (day + 1) // DAYS
            _add_images(session, first, last, now() - timedelta(days=DAYS - 1 - day), active.digest)
        _add_dependants(session, shadow)
        _add_tallies(session)
        if store.db.is_sqlite:
            session.execute(text("PRAGMA cache_size = -2000"))
        else:
            session.execute(text("ANALYZE"))


def _chance(number, salt):
    """From 0 to 1. The square keeps one salt's values independent of another's."""
    mixed = (number * 7919 + salt * 104729) % PRIME
    return (mixed * mixed % PRIME * (mixed + salt) % PRIME) / float(PRIME)


def _pick(number, options):
    return case(dict(enumerate(options)), value=number % len(options))


def _call(probability):
    return case((probability >= 0.5, "present"), (probability < 0.3, "absent"), else_="undetermined")


def _insert(session, table, *where, **columns):
    typed = [
        value if hasattr(value, "label") else literal(value, table.__table__.c[name].type)
        for name, value in columns.items()
    ]
    session.execute(insert(table).from_select(list(columns), select(*typed).where(*where)))


def _add_images(session, first, last, moment, digest):
    series = select(cast(first, BigInteger).label("n")).cte(recursive=True)
    n = series.union_all(select(series.c.n + 1).where(series.c.n < last)).c.n
    serial, patient, fate = cast(n + 10**7, Text), n // 3, _chance(n, 1)
    analysed = fate >= 0.12
    pneumonia = case((analysed, _chance(n, 2) * _chance(n, 2) * _chance(n, 2)))
    name = _pick(patient, FAMILIES) + "^" + _pick(patient, GIVEN)
    _insert(
        session,
        Image,
        **dict.fromkeys(("folder", "fingerprint", "sop_instance_uid", "series_instance_uid"), serial),
        study_instance_uid=serial,
        patient_id=cast(patient + 10**6, Text),
        patient_name=name,
        name_key=func.lower(func.replace(name, "^", " ")),
        accession="A" + serial,
        study_date=f"{moment:%Y%m%d}",
        modality="DX",
        view="PA",
        caller="PACS",
        device=_pick(n, DEVICES),
        state=case(
            (analysed, "analyzed"), (fate < 0.01, "failed"), (fate < 0.04, "not_analyzed"), else_="skipped"
        ),
        reason=case(
            (fate < 0.01, "The pixel data is cut short."),
            (fate < 0.04, "The lungs are cut off."),
            (~analysed, "This is a lateral view."),
        ),
        attempts=1,
        **dict.fromkeys(("received_at", "queued_at", "started_at", "finished_at"), moment),
        bundle=case((analysed, digest)),
        reading=case((analysed, literal(stored_reading(digest), Image.reading.type))),
        pneumonia_probability=pneumonia,
        pneumonia_call=case((analysed, _call(pneumonia))),
        covid19_probability=pneumonia * _chance(n, 3),
        covid19_call=case((analysed, _call(pneumonia * _chance(n, 3)))),
        novelty=case((analysed, (_chance(n, 4) + _chance(n, 5) - 1) * 2.4)),
    )


def _add_dependants(session, shadow):
    analysed = Image.state == "analyzed"
    for number, kind in enumerate(("sr", "seg", "lungs", "heatmap"), 1):
        uids = dict.fromkeys(
            ("series_instance_uid", "sop_instance_uid"), Image.sop_instance_uid + f".{number}"
        )
        _insert(session, Result, analysed, image_id=Image.id, kind=kind, file=f"{kind}.dcm", **uids)
    _insert(
        session,
        Delivery,
        image_id=Result.image_id,
        result_id=Result.id,
        kind=Result.kind,
        destination="pacs",
        state=case((Result.id <= 8, "failed"), else_="delivered"),
        delivered_at=now(),
    )
    scores = {}
    for salt, label in enumerate(("pneumonia", "covid19"), 6):
        own = getattr(Image, f"{label}_probability")
        seen = own + (_chance(Image.id, salt) - 0.5) * 0.8 > 0.5
        _insert(
            session,
            Verdict,
            analysed,
            Image.id % 4 == 0,
            image_id=Image.id,
            label=label,
            seen=seen,
            reader="ray",
        )
        other = own * (0.8 + 0.2 * _chance(Image.id, salt))
        scores |= {f"{label}_probability": other, f"{label}_call": _call(other)}
    _insert(session, ShadowScore, analysed, bundle=shadow, image_id=Image.id, **scores)
    _insert(
        session, AuditEntry, actor="ray", address="10.0.0.7", action="viewed", image_id=Image.id, detail=""
    )


def _add_tallies(session):
    hour = int(now().timestamp()) // 3600
    rows = []
    for each in (tallies.ALL_TIME, *range(hour - DAYS * 24, hour + 1)):
        load = 2 + min(each % 24, 24 - each % 24)
        for outcome, bucket, images in (
            *(("analyzed", bucket, load * weight) for bucket, weight in ((2, 1), (3, 4), (4, 1))),
            ("analyzed", 5 + each % 2, load // 2),
            ("not_analyzed", 2, load // 4),
            ("skipped", 0, load),
            ("failed", 2, int(each % 7 == 0)),
        ):
            rows.append(
                {"hour": each, "outcome": outcome, "bucket": bucket, "images": images, "seconds": images / 8}
            )
    session.execute(insert(tallies.Tally), [row for row in rows if row["images"]])


def pages(images):
    """Every page, with the searches that are hardest to keep quick."""
    day, middle = f"{now() - timedelta(days=DAYS // 2):%F}", images // 2
    return {
        "overview": "/",
        "images": "/images",
        "images, deep page": f"/images?after={middle}",
        "search: accession": f"/images?text=A{10**7 + middle}",
        "search: patient": f"/images?text={10**6 + middle // 3}",
        "search: name": "/images?text=g",
        "search: name, deep page": "/images?text=g&after=18",
        "search: day": f"/images?from={day}&to={day}",
        "search: since a day": f"/images?from={day}&after={images - 1}",
        "search: failed": "/images?state=failed",
        "search: delivery failed": "/images?state=undelivered",
        "search: finding": "/images?finding=covid19-present",
        "search: device": f"/images?device={DEVICES[0]}",
        "search: two filters, no match": "/images?from=2000-01-01&state=analyzed&device=none",
        "study": f"/images/{middle}",
        "agreement": "/agreement",
        "drift": "/drift",
        "bundles": "/bundles",
        "audit": "/audit",
        "audit of an image": f"/audit?image={middle}&actor=ray",
        "users": "/users",
        "upload": "/upload",
        "healthz": "/healthz",
        "metrics": "/metrics",
    }


def add_image(store, **columns):
    """One analysed image, with no file. Returns its id."""
    folder = secrets.token_hex(16)
    usual = {
        "folder": folder,
        "fingerprint": folder,
        "state": "analyzed",
        "attempts": 1,
        "finished_at": now(),
    }
    if columns.get("state", "analyzed") == "analyzed":
        usual |= {"reading": stored_reading(), "pneumonia_probability": 0.91, "pneumonia_call": "present"}
    with store.db.write(durable=False) as session:
        return session.scalar(insert(Image).values(usual | columns).returning(Image.id))


def rows(store, table):
    with store.db.read() as session:
        return session.scalars(select(table).order_by(*table.__table__.primary_key)).all()
