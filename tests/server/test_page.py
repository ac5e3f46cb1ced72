"""The page of live captions, in Chromium, whose microphone plays a file."""

import shutil
import wave

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.clients import client, pcm

pytestmark = [
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH"),
    pytest.mark.slow,
]
WAIT = {"timeout": 60_000}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    path = tmp_path_factory.mktemp("microphone") / "tones.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 48000, 0, "NONE", ""))
        file.writeframes(pcm("", "AB CA", "", rate=48000))
    flags = [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={path}",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


def test_the_microphone_s_words_appear_and_nothing_comes_from_elsewhere(page, address):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.goto(f"http://{address}/")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#partial")).to_contain_text("AB", **WAIT)
    expect(page.locator("#sentences")).to_contain_text("AB CA", **WAIT)
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_have_text("Stopped.", **WAIT)
    assert all(url.startswith(f"http://{address}/") for url in requests) and not complaints


def test_words_are_shown_as_text(page, address, monkeypatch):
    reply = '{"text": "<b>bold</b> <unk>"}'
    monkeypatch.setattr("lfmmi.server.session.Session.reply", lambda self: reply)
    page.goto(f"http://{address}/")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#sentences p").first).to_have_text("<b>bold</b> <unk>", **WAIT)


def test_a_refusal_is_shown(page, start_server):
    address = start_server(max_connections=1)
    page.goto(f"http://{address}/")
    with client(address):
        page.get_by_role("button", name="Start").click()
        expect(page.get_by_role("status")).to_contain_text("too many clients", **WAIT)
    expect(page.get_by_role("button", name="Start")).to_be_enabled()
