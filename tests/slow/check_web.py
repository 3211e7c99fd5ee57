"""The web kit in headless Chromium."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from answers import assert_same, decisions, golden
from installed import HOSTILE_CLASS, INT8, commands_in, shell
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=120_000)
CAMERA = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]


@pytest.fixture(scope="module")
def model(export_kit):
    return export_kit("web")


@pytest.fixture(scope="module")
def address(model):
    """The README's own server, on a port that is free."""
    *steps, serve = commands_in(model.with_name("README.md"))[0]
    assert "http.server --bind 127.0.0.1" in serve
    shell(steps, model.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=model.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CAMERA)


@pytest.fixture
def page(browser, address):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    open_page(page, address)
    yield page
    page.close()
    assert not errors


def open_page(page, address):
    page.goto(address)
    expect(page.locator("#status")).to_contain_text("Ready")


def serve_instead(page, address, model):
    page.route("**/*.onnx", lambda route: route.fulfill(path=model))
    open_page(page, address)


def drop(page, path):
    """Through the browser's own input handling, as from a file manager."""
    devtools, box = page.context.new_cdp_session(page), page.locator("#stage").bounding_box()
    drag = {
        "x": box["x"] + 50,
        "y": box["y"] + 50,
        "data": {"items": [], "files": [str(path)], "dragOperationsMask": 1},
    }
    for step in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": step, **drag})


def answer_to(page, path):
    page.locator("#raw").evaluate("raw => raw.replaceChildren()")
    drop(page, path)
    expect(page.locator("#raw")).not_to_be_empty()
    return json.loads(page.locator("#raw").text_content())


def test_a_dropped_file_gives_the_golden_output_and_stays_in_the_browser(page, model):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    assert_same([answer_to(page, model.with_name("golden-input.png"))], golden(model.parent))
    assert not requests


def test_photos_are_decoded_as_predict_decodes_them(page, model, awkward_photos, predictions):
    assert_same([answer_to(page, path) for path in awkward_photos], predictions(model, awkward_photos))


def test_a_hostile_class_name_stays_text(page, model, photos, predictions):
    familiar = predictions(model, photos / HOSTILE_CLASS)
    answer_to(page, next(one["input"] for one in familiar if one["label"] == HOSTILE_CLASS and not one["is_unknown"]))
    for place in ("#label", "#bars bdi", "#members li"):
        expect(page.locator(place).first).to_have_text(HOSTILE_CLASS)
    assert page.locator("img").count() == 0


def test_an_unfamiliar_photo_is_called_unknown(page, model, awkward_photos, predictions):
    answer_to(page, next(one["input"] for one in predictions(model, awkward_photos) if one["is_unknown"]))
    expect(page.locator("#label")).to_have_text("Unknown")
    expect(page.locator("#set")).to_be_hidden()


def test_a_file_that_is_no_photo_takes_the_last_answer_away(page, model):
    answer_to(page, model.with_name("golden-input.png"))
    drop(page, model.with_name("README.md"))
    expect(page.locator("#status")).to_contain_text("Cannot use README.md")
    expect(page.locator("#answer")).to_be_hidden()


def test_the_camera_answers_until_it_is_stopped(page):
    page.click("text=Use the camera")
    expect(page.locator("#label")).to_be_visible()
    page.click("text=Stop the camera")
    expect(page.locator("#camera")).to_have_text("Use the camera")


def test_int8_model_gives_the_golden_decisions(page, address, export_kit):
    other = export_kit("python", *INT8)
    serve_instead(page, address, other)
    assert decisions([answer_to(page, other.with_name("golden-input.png"))]) == decisions(golden(other.parent))


def test_a_fixed_size_model_takes_its_size_and_explains_any_other(page, address, export_kit, awkward_photos):
    other = export_kit("python", "--fixed-size", "48x64")
    serve_instead(page, address, other)
    assert_same([answer_to(page, other.with_name("golden-input.png"))], golden(other.parent))
    drop(page, awkward_photos[0])
    expect(page.locator("#status")).to_contain_text("48 pixels high and 64 wide")
