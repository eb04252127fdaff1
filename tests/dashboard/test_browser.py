"""Chromium, at the dashboard of a real node that runs the real model."""

import io
import re

import numpy as np
import PIL.Image
import pydicom
import pytest
from playwright.sync_api import expect
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGLSLossless

from pacsai.storage.feedback import Verdict
from pacsai.storage.schema import Image
from tests.dashboard.visitors import PASSWORD, chromium, sign_in
from tests.images import chest, encode
from tests.node import running_node
from tests.peers import wait_until

PATIENCE_MS = 120_000
MARKUP = "<b>Bold</b><script>alert(1)</script>"

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with running_node(tmp_path_factory.mktemp("node")) as node:
        yield node


@pytest.fixture(scope="module")
def browser(node):
    """It has followed the link that the node printed, and made the first administrator."""
    with chromium() as browser:
        page = browser.new_page()
        page.goto(wait_until(lambda: re.search(r"http\S+/welcome/\S+", node.output()))[0])
        page.get_by_label("Name").fill("ada")
        page.get_by_label("New password").fill(PASSWORD)
        page.get_by_label("The same again").fill(PASSWORD)
        page.get_by_role("button").click()
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        page.close()
        yield browser


@pytest.fixture
def page(browser, node):
    """Signed in. A script error, a blocked resource or a request to another host fails the test."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(node.url) or faults.append(request.url))
    sign_in(page, node.url, "ada")
    yield page
    page.close()
    assert not faults


def upload(page, dataset):
    page.get_by_role("link", name="Upload", exact=True).click()
    file = {"name": "chest.dcm", "mimeType": "application/dicom", "buffer": encode(dataset)}
    page.locator("[type=file]").set_input_files(file)
    page.get_by_role("button", name="Analyse").click()
    page.wait_for_url(re.compile(r"/images/\d+$"))
    return int(page.url.rpartition("/")[2])


def look(page):
    """The middle of the viewer, as the reader sees it."""
    shot = PIL.Image.open(io.BytesIO(page.locator(".stage").screenshot()))
    return np.asarray(shot.convert("RGB"), int)[40:-40]


def coloured(pixels):
    return (np.ptp(pixels, axis=2) > 30).sum()


def test_a_radiograph_is_uploaded_read_and_judged(page, node):
    upload(page, chest(1024, PatientName=MARKUP, AccessionNumber="ACC7"))
    expect(page.locator("#lungs")).to_be_visible()
    page.get_by_role("link", name="Images", exact=True).click()
    page.get_by_role("searchbox").fill("acc7")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("text=acc7"))
    page.get_by_role("link", name=MARKUP).click()
    page.wait_for_load_state("networkidle")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)

    page.keyboard.press("h")
    expect(page.locator("#heatmap")).to_be_hidden()
    assert coloured(look(page)) > 500
    page.get_by_label("Lungs strength").fill("0")
    plain = look(page)
    assert coloured(plain) == 0 and plain.std() > 20
    page.get_by_role("checkbox", name="Lungs").uncheck()
    page.get_by_label("Level").fill("200")
    assert look(page).mean() < plain.mean() - 5
    width = page.locator(".layers").bounding_box()["width"]
    page.get_by_label("Zoom in").click()
    assert page.locator(".layers").bounding_box()["width"] == pytest.approx(1.4 * width, abs=1)
    page.keyboard.press("r")
    assert (look(page) == plain).all()

    first, second = page.locator("#pneumonia button").all()
    first.click()
    expect(first).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("2")
    expect(second).to_have_attribute("aria-pressed", "true")
    page.reload()
    expect(first).to_have_attribute("aria-pressed", "false")
    expect(page.locator("#lungs")).to_be_hidden()
    [verdict] = node.rows(Verdict)
    assert (verdict.label, verdict.reader) == ("pneumonia", "ada")
    assert verdict.seen == (second.get_attribute("value") == "present")

    with page.expect_download() as download:
        page.get_by_role("link", name="Report (SR)").click()
    assert pydicom.dcmread(download.value.path()).AccessionNumber == "ACC7"
    page.get_by_role("link", name="Agreement").click()
    expect(page.get_by_text("1 image with feedback")).to_be_visible()


def test_a_failure_shows_its_reason_and_is_retried(page, node):
    dataset = chest(1024, syntax=JPEGLSLossless)
    whole = encode(dataset)
    dataset.PixelData = encapsulate([bytes(1000)])
    image_id = upload(page, dataset)
    expect(page.locator(".badge.failed")).to_be_visible()
    [image] = node.rows(Image, Image.id == image_id)
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_text(image.reason)).to_be_visible()

    node.store.spool.source(image.folder).write_bytes(whole)
    page.get_by_role("link", name="All failures").click()
    page.wait_for_load_state()
    page.get_by_label("Select all").check()
    page.get_by_role("button", name="Retry", exact=True).click()
    expect(page.get_by_text("1 image queued")).to_be_visible()
    page.goto(f"{node.url}/images/{image_id}")
    expect(page.locator("#lungs")).to_be_visible()
    expect(page.locator(".timeline")).to_contain_text("Queued again")


def test_every_page_keeps_to_the_policy_and_signing_out_closes_them(page, node):
    for address in page.locator(".rail a").evaluate_all("links => links.map(link => link.href)"):
        assert page.goto(address).ok
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("**/login")
    page.goto(f"{node.url}/images")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
