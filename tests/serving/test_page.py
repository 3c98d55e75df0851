"""The page and /docs in Chromium, against a real server that asks for a token."""

import json
import shutil
from itertools import combinations

import pytest
import shapely

from raydet.serving.access import TOKEN_VARIABLE

pytestmark = [pytest.mark.long, pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")]

MARKUP = "<img src=x onerror=alert(1)>"
TOKEN = {"Authorization": "Bearer sesame"}


@pytest.fixture(scope="module")
def client(start_server, finished_run, tmp_path_factory):
    bundle = shutil.copytree(finished_run / "bundle", tmp_path_factory.mktemp("markup") / "bundle")
    manifest = bundle / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"bushing"', json.dumps(MARKUP)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(TOKEN_VARIABLE, "sesame")
        yield start_server(bundle)


@pytest.fixture(scope="module")
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    return expect


@pytest.fixture
def page(client, expect):
    """With the token entered, after a wrong one. It must fetch nothing from elsewhere."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, fetched = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(client.server.url)
        for prompt, token in ("Enter this server's API token.", "guess"), ("That is not", "sesame"):
            expect(page.locator("#status")).to_contain_text(prompt)
            page.fill("#token", token)
            page.press("#token", "Tab")
        expect(page.locator("#model")).to_contain_text(MARKUP)
        yield page
    assert all(url.startswith((client.server.url, "data:", "blob:")) for url in fetched)


@pytest.fixture
def files(scenes):
    return sorted(scenes.glob("JPEGImages/val-*.jpg"))


def drop(page, named):
    transfer = page.evaluate_handle(
        """(files) => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files) transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [[name, list(content)] for name, content in named.items()],
    )
    page.dispatch_event("#stage", "drop", {"dataTransfer": transfer})


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    return json.loads(download.value.path().read_text())


def test_the_boxes_the_tick_and_the_download_follow_the_thresholds_in_force(client, page, expect, photo):
    answer = client("POST", "/v1/detect?min_score=0.05&members=true", data=photo, headers=TOKEN).json()
    default = client("POST", "/v1/detect", data=photo, headers=TOKEN).json()
    drop(page, {f"{MARKUP}.jpg": photo})
    expect(page.locator("#status")).to_contain_text(f"found in {MARKUP}.jpg")
    expect(page.locator("polygon")).to_have_count(len(default["detections"]))
    assert downloaded(page)["thresholds"] == default["thresholds"]
    page.select_option("#source", "rcnn")
    expect(page.locator("#operating")).not_to_be_checked()
    page.select_option("#source", "")
    expect(page.locator("#operating")).to_be_checked()

    page.fill("#threshold", "0.05")
    expect(page.locator("#operating")).not_to_be_checked()
    expect(page.locator("polygon")).to_have_count(len(answer["detections"]))
    page.select_option("#source", "rcnn")
    saved = downloaded(page)
    assert saved["detections"] == answer["members"]["rcnn"]
    assert saved["thresholds"] == dict.fromkeys(default["thresholds"], 0.05)
    expect(page.locator("img")).to_have_count(0)


def test_every_dropped_image_is_answered_and_a_file_can_be_picked_again(page, expect, files):
    page.set_input_files("#file", files[0])
    expect(page.locator("#status")).to_contain_text(f"found in {files[0].name}")
    assert page.input_value("#file") == ""  # a browser reports no change if it holds the same file
    drop(page, {file.name: file.read_bytes() for file in files[1:4]})
    expect(page.locator("#photos option", has_text="found in")).to_have_count(3)
    page.select_option("#photos", index=2)
    assert downloaded(page)["image"] == files[3].name
    page.set_input_files("#file", files[0])
    expect(page.locator("#status")).to_contain_text(f"found in {files[0].name}")


def test_on_a_phone_captions_are_legible_and_off_other_boxes_and_errors_show(page, expect, files):
    page.set_viewport_size({"width": 375, "height": 667})
    page.set_input_files("#file", files[0])
    expect(page.locator("#status")).to_contain_text("found in")
    page.fill("#threshold", "0.1")
    assert min(one.bounding_box()["height"] for one in page.locator("text").all()) >= 12
    hulls = [
        (box["score"], shapely.MultiPoint(box["corners"]).envelope) for box in downloaded(page)["detections"]
    ]
    places = page.locator("text").evaluate_all(
        "all => all.map(t => (b => [t.textContent, b.x, b.y, b.x + b.width, b.y + b.height])(t.getBBox()))"
    )
    captions = [(float(text[-4:]), shapely.box(*place).buffer(-0.5)) for text, *place in places]
    assert not any(a.intersects(b) for (_, a), (_, b) in combinations(captions, 2))
    for score, caption in captions:  # it may lie only on its own box, or on one that holds that
        under = [hull for _, hull in hulls if hull.intersects(caption)]
        assert any(
            all(hull.covers(own) for hull in under) for value, own in hulls if abs(value - score) < 0.006
        )
    drop(page, {"notes.txt": b"no image"})
    expect(page.locator("#status")).to_contain_text("No answer for notes.txt")
    expect(page.locator("#status")).to_be_in_viewport(ratio=1)


def test_docs_can_send_an_image(client, page, expect, files):
    page.goto(f"{client.server.url}/docs")
    page.get_by_role("button", name="Authorize").first.click()
    page.fill(".auth-container input", "sesame")
    page.click(".auth-btn-wrapper .authorize")
    page.click(".btn-done")
    page.click(".opblock-post .opblock-summary-control")
    page.click(".try-out__btn")
    page.set_input_files(".opblock-post input[type=file]", files[0])
    page.click(".execute")
    expect(page.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")
    expect(page.locator(".live-responses-table")).to_contain_text("detections")


def test_a_partial_answer_and_a_503_are_shown_and_can_be_tried_again(client, page, expect, files):
    for member, message in ("rcnn", "Partial answer: nothing from rcnn"), ("yolo", "No answer for"):
        for process in client.replicas(member):
            process.kill()
        page.set_input_files("#file", files[0])
        expect(page.locator("#status.alarm")).to_contain_text(message)
    client.wait_until(
        lambda: (
            client("POST", "/v1/detect", data=files[0].read_bytes(), headers=TOKEN).json().get("partial")
            is False
        )
    )
    page.click("#again")
    expect(page.locator("#status")).to_contain_text(f"found in {files[0].name}")
    expect(page.locator("#again")).to_be_hidden()
