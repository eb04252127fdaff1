"""People at the dashboard, without a browser or with one."""

import re
from contextlib import contextmanager
from functools import cache

from flask.testing import FlaskClient
from playwright.sync_api import sync_playwright

from pacsai.storage import users
from pacsai.storage.users import Role
from tests.peers import program

PASSWORD = "a long enough phrase"
QUIET = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)


@cache
def _password_hash():
    return users.hash_password(PASSWORD)


def add_user(store, name, role=Role.ADMINISTRATOR):
    with store.db.write() as session:
        users.add(session, name, role).password_hash = _password_hash()


def csrf_token(html):
    return re.search(r'name="csrf_token" value="([^"]+)"', html)[1]


class Visitor(FlaskClient):
    def submit(self, path, follow=False, **fields):
        """Posts a form as a browser would, with its token."""
        fields["csrf_token"] = csrf_token(self.get("/login").text)
        return self.post(path, data=fields, follow_redirects=follow)

    def sign_in(self, name, password=PASSWORD):
        return self.submit("/login", name=name, password=password)

    @property
    def signed_in(self):
        return self.get("/account").status_code == 200


def visitor(app, name=None, address="127.0.0.1"):
    client = Visitor(app, app.response_class, use_cookies=True)
    client.environ_base["REMOTE_ADDR"] = address
    if name:
        assert client.sign_in(name).status_code == 303
    return client


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET.split())
        yield browser
        browser.close()


def sign_in(page, url, name):
    page.goto(f"{url}/login")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("heading", name="Overview").wait_for()
