"""A server with a token, as a client and a fuzzer meet it."""

import subprocess
import sys
from pathlib import Path

import pytest

from raydet.serving.access import TOKEN_VARIABLE

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def client(start_server, finished_run):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(TOKEN_VARIABLE, "sesame")
        yield start_server(finished_run / "bundle")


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
