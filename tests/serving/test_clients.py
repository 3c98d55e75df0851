"""A server with a token, as a browser and a fuzzer meet it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from raydet.serving.access import TOKEN_VARIABLE

pytestmark = pytest.mark.long

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def client(start_server, finished_run, tmp_path_factory):
    bundle = shutil.copytree(finished_run / "bundle", tmp_path_factory.mktemp("markup") / "bundle")
    manifest = bundle / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"bushing"', json.dumps(MARKUP)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(TOKEN_VARIABLE, "sesame")
        yield start_server(bundle)


def test_the_token_guards_all_but_health_and_pages(client):
    for method, path in [("POST", "/v1/detect"), ("GET", "/v1/model"), ("GET", "/metrics")]:
        for headers in ({}, {"Authorization": "Bearer sésame"}, {"Authorization": "sesame"}):
            assert client(method, path, headers=headers).status_code == 401
    assert client("GET", "/v1/model", headers={"Authorization": "Bearer sesame"}).status_code == 200
    assert {client("GET", path).status_code for path in ("/", "/docs", "/healthz", "/readyz")} == {200}


def test_schemathesis_finds_no_server_error(client, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{client.server.url}/openapi.json"]
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    options = [
        "--checks",
        checks,
        "--max-examples",
        "150",
        "--seed",
        "0",
        "-H",
        "Authorization: Bearer sesame",
    ]
    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_in_a_browser(client, photo):
    from playwright.sync_api import expect, sync_playwright

    token = {"Authorization": "Bearer sesame"}
    answer = client("POST", "/v1/detect?min_score=0.05&members=true", data=photo, headers=token).json()
    default = client("POST", "/v1/detect", data=photo, headers=token).json()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(client.server.url)
        page.fill("#token", "sesame")
        page.press("#token", "Tab")
        expect(page.locator("#model")).to_contain_text(MARKUP)

        dropped = page.evaluate_handle(
            """([bytes, name]) => {
                const transfer = new DataTransfer();
                transfer.items.add(new File([new Uint8Array(bytes)], name));
                return transfer;
            }""",
            [list(photo), f"{MARKUP}.jpg"],
        )
        page.dispatch_event("#stage", "drop", {"dataTransfer": dropped})
        expect(page.locator("#status")).to_contain_text(f"found in {MARKUP}.jpg", timeout=30_000)
        expect(page.locator("polygon")).to_have_count(len(default["detections"]))
        page.fill("#threshold", "0.05")
        expect(page.locator("polygon")).to_have_count(len(answer["detections"]))
        page.select_option("#source", "rcnn")
        expect(page.locator("polygon")).to_have_count(len(answer["members"]["rcnn"]))
        with page.expect_download() as download:
            page.click("#download")
        assert json.loads(download.value.path().read_text())["detections"] == answer["members"]["rcnn"]
        expect(page.locator("img")).to_have_count(0)
    assert all(url.startswith((client.server.url, "data:", "blob:")) for url in fetched)
