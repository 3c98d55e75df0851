"""One real server, over real HTTP."""

import io
import shutil
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import raydet
from raydet.boxes import as_written, corners
from raydet.bundle.manifest import read_manifest
from raydet.data.pixels.images import read_image
from raydet.errors import UserError
from raydet.files import sha256


@pytest.fixture(scope="module")
def client(start_server, finished_run):
    return start_server(finished_run / "bundle", "serve.max_pending=6")


@pytest.fixture(scope="module")
def bundle(finished_run):
    return raydet.load_bundle(finished_run / "bundle")


def test_served_boxes_equal_predicted_ones(client, bundle, photo, assert_same):
    found = bundle.predict(read_image(photo))
    assert len(found)
    for response in client.detect(photo), client("POST", "/v1/detect", files={"image": photo}):
        answer = response.json()
        assert_same(answer["detections"], found, bundle.classes)
        assert np.array([box["corners"] for box in answer["detections"]]) == pytest.approx(
            corners(as_written(found.boxes)), abs=0.02
        )
        assert (answer["partial"], answer["missing"]) == (False, [])


def test_a_threshold_and_the_members_own_boxes(client, bundle, photo, assert_same):
    answer, image = client.detect(photo, min_score=0.05, members=True).json(), read_image(photo)
    assert_same(answer["detections"], bundle.predict(image, 0.05), bundle.classes)
    for name, member in bundle.members.items():
        own = member.predict(image)
        assert_same(answer["members"][name], own[own.scores >= 0.05], bundle.classes)


def test_an_upload_s_temperatures_are_added_to_its_boxes(client, photo, flir):
    celsius = np.random.default_rng(0).uniform(20, 40, (24, 24))
    boxes = client.detect(flir(celsius), min_score=0, air=-30).json()["detections"]
    assert boxes
    for box in boxes:
        assert abs(celsius - box["t_max"]).min() < 0.02
        assert (box["delta_t"], box["severity"]) == (pytest.approx(box["t_max"] + 30), "repair at once")
    assert not [box for box in client.detect(photo).json()["detections"] if {"t_max", "note"} & box.keys()]
    assert "plain picture" in client.detect(photo, units="celsius").json()["detections"][0]["note"]
    assert client.detect(photo, units="rankine").status_code == 422


def test_an_exif_rotated_image_is_answered_as_displayed(client, photo):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(read_image(photo))).save(file, "PNG", exif=exif)
    assert client.detect(file.getvalue()).json() == client.detect(photo).json()


def test_several_images_are_answered_in_order(client, bundle, scenes, assert_same):
    paths = [scenes / "JPEGImages" / f"val-000{index}.jpg" for index in (2, 0, 1)]
    files = [("image", (path.name, path.read_bytes())) for path in paths]
    for path, answer in zip(paths, client("POST", "/v1/detect", files=files).json()["results"], strict=True):
        assert answer["image"] == path.name
        assert_same(answer["detections"], bundle.predict(path), bundle.classes)
    assert len(client("POST", "/v1/detect", files={"images": files[0][1]}).json()["results"]) == 1


def test_a_corrupt_image_fails_only_its_own_request(client, photo):
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(client.detect, [photo, photo[:700], b"text", photo]))
    assert [response.status_code for response in responses] == [200, 400, 400, 200]


def png_header(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"


@pytest.mark.parametrize(
    ("method", "path", "options", "status"),
    [
        ("POST", "/v1/detect", {}, 400),
        ("POST", "/v1/detect", {"json": {"url": "file:///etc/hostname"}}, 400),
        ("POST", "/v1/detect", {"files": {"picture": b"x"}}, 400),
        ("POST", "/v1/detect", {"files": {"image": b"x"}, "data": {"min_score": "0.1"}}, 400),
        (
            "POST",
            "/v1/detect",
            {"data": b"x", "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
            400,
        ),
        ("POST", "/v1/detect", {"data": png_header(13_000, 13_000)}, 413),
        ("POST", "/v1/detect", {"data": png_header(90_000, 90_000)}, 413),
        ("POST", "/v1/detect", {"files": [("image", png_header(8, 8))] * 7}, 413),
        ("POST", "/v1/detect?min_score=2", {}, 422),
        ("POST", "/v1/detect?min_score=nan", {}, 422),
        ("POST", "/v1/detect?threshold=0.1", {}, 422),
        ("GET", "/v1/detect", {}, 405),
        ("GET", "/v2", {}, 404),
    ],
)
def test_every_error_is_json(client, method, path, options, status):
    response = client(method, path, **options)
    assert response.status_code == status
    assert isinstance(response.json()["detail"], str)


def test_a_large_body_is_refused_with_or_without_a_length(client):
    for body in bytes(65 << 20), (bytes(1 << 20) for _ in range(65)):
        assert client.detect(body).status_code == 413


def test_overload_is_turned_away(client, photo):
    held = client.replicas("rcnn")[0]
    held.suspend()
    with ThreadPoolExecutor(9) as pool:
        try:
            sent = [pool.submit(client.detect, photo) for _ in range(9)]
            client.wait_until(lambda: sum(future.done() for future in sent) == 3, 20)
            assert all(future.result().headers["Retry-After"] for future in sent if future.done())
        finally:
            held.resume()
    assert sorted(future.result().status_code for future in sent) == [200] * 6 + [503] * 3


def test_stalled_uploads_keep_nobody_out_and_are_no_failure_when_abandoned(client, photo):
    left = client.metric("raydet_request_seconds_count", status="499")
    stalled = [client.begin(photo[:100], len(photo)) for _ in range(40)]
    assert [client.detect(photo).status_code for _ in range(3)] == [200] * 3
    stalled[0].send(photo[100:])
    assert stalled[0].getresponse().status == 200
    for connection in stalled:
        connection.close()
    client.wait_until(lambda: client.metric("raydet_request_seconds_count", status="499") == left + 39, 20)
    assert client.metric("raydet_request_seconds_count", status="500") == 0


@pytest.mark.long
def test_the_oldest_stalled_upload_gives_way_when_they_fill_their_memory(client, photo):
    stalled = [client.begin(bytes(60 << 20), 61 << 20) for _ in range(7)]
    assert stalled[0].getresponse().status == 503
    assert client.detect(photo).status_code == 200
    stalled[-1].send(bytes(1 << 20))
    assert stalled[-1].getresponse().status == 400  # it was read to its end
    for connection in stalled:
        connection.close()


def test_the_server_describes_itself(client, bundle, finished_run, photo):
    model = client("GET", "/v1/model").json()
    assert (model["classes"], model["members"]) == (list(bundle.classes), list(bundle.members))
    assert model["thresholds"] == bundle.fusion.thresholds
    assert model["bundle"] == sha256(finished_run / "bundle" / "manifest.json")
    assert "/v1/detect" in client("GET", "/openapi.json").json()["paths"]
    for page in ("/", "/docs", "/page/page.js"):
        assert "https://" not in client("GET", page).text
    assert client("GET", "/healthz").json()["status"] == client("GET", "/readyz").json()["status"] == "ok"
    before = client.metric("raydet_member_seconds_count", member="yolo")
    client.detect(photo)
    assert client.metric("raydet_member_seconds_count", member="yolo") == before + 1


def test_a_dead_member_gives_a_marked_answer_until_it_is_back(
    client, bundle, finished_run, photo, assert_same
):
    client.replicas("rcnn")[0].kill()
    answer = client.detect(photo).json()
    alone = read_manifest(finished_run / "bundle").fusion_for(["yolo"])
    expected = alone.operating(alone.apply({"yolo": bundle.members["yolo"].predict(read_image(photo))}))
    assert (answer["partial"], answer["missing"], answer["thresholds"]) == (True, ["rcnn"], alone.thresholds)
    assert_same(answer["detections"], expected, bundle.classes)
    assert client.metric("raydet_member_failures_total", member="rcnn") == 1

    client.replicas("yolo")[0].kill()
    outage = client.detect(photo)
    assert (outage.status_code, list(outage.json())) == (503, ["detail"])
    assert (client("GET", "/readyz").status_code, client("GET", "/healthz").status_code) == (503, 200)

    client.wait_for_missing()
    assert_same(client.detect(photo).json()["detections"], bundle.predict(read_image(photo)), bundle.classes)


def test_a_damaged_bundle_is_refused_and_a_sound_one_rolls_in(
    client, finished_run, other_bundle, photo, tmp_path, assert_same
):
    damaged = shutil.copytree(other_bundle, tmp_path / "damaged")
    (damaged / "yolo.safetensors").write_bytes(b"x")
    client.point_at(damaged)
    with pytest.raises(UserError, match="checksum"):
        client.server.reload()
    assert "checksum" in client("GET", "/v1/model").json()["refused"]

    answers = [client.detect(photo).json()]
    client.point_at(other_bundle)
    with ThreadPoolExecutor(1) as pool:
        rolling = pool.submit(client.server.reload)
        client.wait_until(lambda: answers.append(client.detect(photo).json()) or rolling.done())
        rolling.result()
    answers.append(client.detect(photo).json())

    bundles = {
        sha256(path / "manifest.json"): raydet.load_bundle(path)
        for path in (finished_run / "bundle", other_bundle)
    }
    expected = {checksum: one.predict(read_image(photo)) for checksum, one in bundles.items()}
    assert list(dict.fromkeys(answer["bundle"] for answer in answers)) == list(bundles)
    for answer in answers:
        assert not answer["partial"]
        assert_same(answer["detections"], expected[answer["bundle"]], bundles[answer["bundle"]].classes)
    client.wait_until(lambda: not client.replicas("rcnn"), 30)

    too_slow = client.detect(png_header(12_000, 12_000))  # for the new bundle's tiles; no pixels are read
    assert (too_slow.status_code, "the deadline is 30 s" in too_slow.json()["detail"]) == (413, True)
