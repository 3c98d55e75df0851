import pytest

import raydet

pytestmark = pytest.mark.long


def test_an_exported_bundle_is_served_without_pytorch(
    start_server, bundle_with_views, photo, assert_same, tmp_path
):
    raydet.export(bundle_with_views, tmp_path / "fast", fp32=True)
    client, bundle = start_server(tmp_path / "fast"), raydet.load_bundle(tmp_path / "fast", "cpu")
    answer = client.detect(photo, min_score=0).json()
    assert_same(answer["detections"], bundle.predict(photo, 0), bundle.classes)
    libraries = " ".join(one.path for one in client.replicas("rcnn")[0].memory_maps())
    assert ("libopenvino" in libraries, "libtorch" in libraries) == (True, False)
