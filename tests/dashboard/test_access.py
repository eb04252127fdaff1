import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import update
from typer.testing import CliRunner

from pacsai.cli import app as command_line
from pacsai.storage import logins, tokens, users
from pacsai.storage.audit import AuditEntry
from pacsai.storage.base import now
from tests.dashboard.archive import add_image, rows
from tests.dashboard.visitors import PASSWORD, add_user, visitor

# Written out here, so that opening a route to more people takes a change in two places.
PUBLIC = {"static", "account.sign_in", "account.welcome", "probes.health", "probes.metrics"}
FOR_READERS = {
    *("account.show", "account.change_password", "account.sign_out", "overview.show", "images.show"),
    *("study.show", "study.picture", "study.lungs", "study.heatmap", "study.give_feedback"),
    *("study.download", "study.download_source", "trust.agreement", "trust.show_drift", "bundles.show"),
}
NEW = "an entirely new phrase"


def routes(app, dicomweb=False):
    found = [
        (rule.endpoint, method, re.sub("<[^>]+>", "1", rule.rule))
        for rule in app.url_map.iter_rules()
        for method in rule.methods & {"GET", "POST", "PUT", "PATCH", "DELETE"}
        if rule.endpoint.startswith("dicomweb.") == dicomweb
    ]
    assert len(found) > 10
    return found


def call(client, method, path):
    return client.get(path) if method == "GET" else client.submit(path)


def test_every_route_but_the_public_ones_turns_an_anonymous_caller_away(app, store):
    add_image(store)
    nobody = visitor(app)
    for endpoint, method, path in routes(app):
        response = call(nobody, method, path)
        turned_away = response.status_code == 303 and response.location.startswith("/login")
        assert turned_away == (endpoint not in PUBLIC), endpoint


def test_every_route_but_the_readers_refuses_a_reader(app, store, reader):
    add_image(store)
    for endpoint, method, path in routes(app):
        if endpoint != "account.sign_out":
            refused = call(reader, method, path).status_code == 403
            assert refused == (endpoint not in PUBLIC | FOR_READERS), endpoint


def test_every_form_needs_its_token(app, admin):
    for endpoint, method, path in routes(app):
        if method != "GET":
            response = admin.open(path, method=method, data={"csrf_token": "forged"})
            assert response.status_code == 400 and "form has expired" in response.text, endpoint


def test_a_form_with_its_fields_missing_is_no_server_error(app, admin):
    for endpoint, method, path in routes(app):
        if endpoint != "account.sign_out":
            assert call(admin, method, path).status_code < 500, endpoint


def test_a_session_does_not_open_dicomweb_nor_a_token_the_dashboard(app, store, admin):
    for endpoint, method, path in routes(app, dicomweb=True):
        assert admin.open(path, method=method).status_code == 401, endpoint
    with store.db.write() as session:
        bearer = {"Authorization": f"Bearer {tokens.create(session, 'viewer', tokens.Access.FULL)}"}
    response = visitor(app).get("/dicom-web/studies", headers=bearer)
    assert response.status_code in (200, 204) and "Set-Cookie" not in response.headers
    assert visitor(app).get("/images", headers=bearer).status_code == 303


def test_pages_forbid_inline_and_outside_code_and_are_not_cached(admin):
    response = admin.get("/")
    policy = response.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert response.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_cookie_is_hidden_from_scripts_and_secure_over_https(app, scheme):
    cookie = visitor(app).get("/login", base_url=f"{scheme}://localhost").headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and ("Secure" in cookie) == (scheme == "https")


def test_the_first_link_makes_one_administrator_once(app, store):
    first, second = (f"/welcome/{users.first_invitation(store.db)}" for _ in range(2))
    client = visitor(app)
    assert "at least 5" in client.submit(first, name="Ada", password="a" * 12, again="a" * 12).text
    assert "differ" in client.submit(first, name="Ada", password=PASSWORD, again=NEW).text
    assert "no spaces" in client.submit(first, name="Ada L", password=PASSWORD, again=PASSWORD).text
    client.submit(first, name=" Ada", password=PASSWORD, again=PASSWORD)
    assert client.get("/users").status_code == 200
    assert users.first_invitation(store.db) is None
    [user] = rows(store, users.User)
    assert user.name == "ada" and user.password_hash.startswith("scrypt:")
    client.submit("/users/reset", name="ada")
    for link in (first, second, "/welcome/guessed"):
        assert visitor(app).submit(link, name="eve", password=NEW, again=NEW).status_code == 410


def test_an_old_link_is_refused(app, store):
    token = users.first_invitation(store.db)
    with store.db.write() as session:
        session.execute(update(users.Invitation).values(expires_at=now() - timedelta(seconds=1)))
    assert visitor(app).get(f"/welcome/{token}").status_code == 410


def test_an_invited_reader_sets_a_password_and_loses_access_when_removed(app, admin):
    assert "/welcome/" not in admin.get("/users").text
    link = re.search(r"/welcome/[\w-]+", admin.submit("/users", name="noor", role="reader").text)[0]
    noor = visitor(app)
    assert noor.sign_in("noor", "").status_code == 401
    noor.submit(link, name="ada", password=NEW, again=NEW)
    assert noor.get("/users").status_code == 403
    admin.submit("/users/role", name="noor", role="administrator")
    assert noor.get("/users").status_code == 200
    admin.submit("/users/remove", name="noor")
    assert not noor.signed_in


def test_the_last_administrator_stays(admin):
    for path in ("/users/remove", "/users/role"):
        assert "only administrator" in admin.submit(path, follow=True, name="ada", role="reader").text
    assert admin.get("/users").status_code == 200


def test_guessing_is_throttled_without_locking_the_user_out_elsewhere(app, store):
    add_user(store, "ada")
    guesser = visitor(app, address="127.0.0.2")
    assert [guesser.sign_in("ADA", "wrong").status_code for _ in range(6)] == [401] * 5 + [429]
    assert guesser.sign_in("ada").status_code == 429
    with store.db.write() as session:
        session.execute(
            update(logins.Guess).where(logins.Guess.id == 1).values(at=now() - timedelta(hours=1))
        )
    assert guesser.sign_in("ada", "wrong").status_code == 401
    assert visitor(app, "ada").signed_in


@pytest.mark.parametrize(
    ("guess", "allowed"),
    [
        (lambda n: ("ada", "here"), 5),
        (lambda n: ("ada", f"at {n}"), 30),
        (lambda n: (f"user{n}", "here"), 30),
    ],
)
def test_guesses_made_at_once_are_counted(any_store, guess, allowed):
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda n: logins.may_guess(any_store.db, *guess(n)), range(40))) == allowed


def test_a_password_typed_as_a_name_is_not_kept(app, store):
    assert visitor(app).sign_in(PASSWORD, "").status_code == 401
    assert [(entry.actor, entry.action) for entry in rows(store, AuditEntry)] == [
        ("(unknown)", "failed to sign in")
    ]


def age_sessions(store, **ages):
    with store.db.write() as session:
        session.execute(update(logins.Login).values({name: now() - age for name, age in ages.items()}))


@pytest.mark.parametrize("age", [{"used_at": timedelta(minutes=31)}, {"started_at": timedelta(hours=13)}])
def test_sessions_expire(store, admin, age):
    age_sessions(store, **age)
    assert not admin.signed_in


def test_only_a_person_keeps_a_session_alive(store, admin):
    age_sessions(store, used_at=timedelta(minutes=20))
    before = rows(store, logins.Login)[0].used_at
    assert admin.get("/", headers={"X-Refresh": "1"}).status_code == 200
    assert rows(store, logins.Login)[0].used_at == before
    admin.get("/")
    assert rows(store, logins.Login)[0].used_at > before


def test_a_copied_cookie_dies_at_sign_out(app, admin):
    cookie = admin.get_cookie(app.config["SESSION_COOKIE_NAME"])
    copy = visitor(app)
    copy.set_cookie(cookie.key, cookie.value)
    assert copy.signed_in
    admin.submit("/logout")
    assert not copy.signed_in


def test_changing_a_password_needs_the_old_one_and_ends_other_sessions(app, admin):
    elsewhere = visitor(app, "ada")
    assert (
        "not your current"
        in admin.submit("/account", follow=True, current="no", password=NEW, again=NEW).text
    )
    admin.submit("/account", current=PASSWORD, password=NEW, again=NEW)
    assert admin.signed_in and not elsewhere.signed_in
    assert elsewhere.sign_in("ada", NEW).status_code == 303


def test_going_back_never_leaves_the_site(admin):
    for target in (
        "//example.invalid",
        "/\\example.invalid",
        "https://example.invalid",
        "/\t/example.invalid",
    ):
        assert admin.submit("/destinations/resume", name="pacs", back=target).location == "/"
    assert admin.submit("/login?next=/drift", name="ada", password=PASSWORD).location == "/drift"


def test_the_command_line_lets_a_locked_out_administrator_back_in(app, settings, admin):
    for _ in range(5):
        logins.may_guess(app.extensions["pacsai"].store.db, "ada", "127.0.0.1")
    where = ["--data-dir", str(settings.data_dir)]
    link = CliRunner().invoke(command_line, ["user", "invite", "ada", *where]).stdout.strip()
    assert link.startswith("http://127.0.0.1:8080/welcome/") and not admin.signed_in
    admin.submit(link.partition("8080")[2], password=NEW, again=NEW)
    assert visitor(app).sign_in("ada", NEW).status_code == 303
    assert CliRunner().invoke(command_line, ["user", "list", *where]).stdout == "ada\tadministrator\n"
