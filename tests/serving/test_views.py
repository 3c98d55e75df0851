import io

import numpy as np
import pytest
from PIL import Image

import raydet
from raydet.bundle.manifest import read_manifest
from raydet.data.pixels.images import read_image

pytestmark = pytest.mark.long


def test_a_member_answers_and_fails_with_all_its_views(start_server, bundle_with_views, photo, assert_same):
    client, bundle = start_server(bundle_with_views), raydet.load_bundle(bundle_with_views)
    model = client("GET", "/v1/model").json()
    assert sorted(model["members"]) == ["ldenet", "rcnn"]
    assert model["views"] == ["ldenet@mirror-130", "rcnn@mirror", "rcnn@zoom-150"]
    assert [len(client.replicas(name)) for name in model["members"]] == [1, 1]

    image, file = np.hstack([read_image(photo), read_image(photo)[::-1]]), io.BytesIO()  # of several tiles
    Image.fromarray(image).save(file, "PNG")
    answer = client.detect(file.getvalue(), min_score=0, members=True).json()
    assert len(answer["detections"]) > 12
    assert_same(answer["detections"], bundle.predict(image, 0), bundle.classes)
    found = {key: view.predict(image) for key, view in bundle.views.items()}
    for key, boxes in found.items():
        assert_same(answer["members"][key], boxes, bundle.classes)

    client.replicas("rcnn")[0].kill()
    answer = client.detect(file.getvalue(), min_score=0).json()
    assert (answer["partial"], answer["missing"]) == (True, ["rcnn"])
    rest = {key: found[key] for key in ("ldenet", "ldenet@mirror-130")}
    fallback = read_manifest(bundle_with_views).fusion_for(["ldenet"])
    assert_same(answer["detections"], fallback.apply(rest), bundle.classes)
