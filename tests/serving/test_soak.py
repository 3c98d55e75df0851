"""A server under load and faults."""

import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

import raydet
from raydet.bundle.manifest import read_manifest
from raydet.data.pixels.images import read_image
from raydet.files import sha256

pytestmark = pytest.mark.long


def memory():
    used = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # the old bundle's replicas may be exiting
            used += process.memory_full_info().uss
    return used


def test_a_thousand_requests_through_two_deaths_and_a_swap(subject, start_server, tmp_path, assert_same):
    first, paths = subject

    second = shutil.copytree(first, tmp_path / "second")  # told from the first by what its thresholds let by
    tree = json.loads((second / "manifest.json").read_text())
    for fusion in [tree["fusion"], *tree["fallbacks"]]:
        fusion["thresholds"] = {name: value / 2 for name, value in fusion["thresholds"].items()}
    (second / "manifest.json").write_text(json.dumps(tree))
    manifests = {sha256(path / "manifest.json"): read_manifest(path) for path in (first, second)}
    bundle = raydet.load_bundle(first)
    raw = [
        {name: member.predict(read_image(path)) for name, member in bundle.members.items()} for path in paths
    ]
    bodies = [*(path.read_bytes() for path in paths), paths[0].read_bytes()[:900]]

    client, victim = start_server(first), next(iter(bundle.members))

    def send(index):
        response = client.detect(bodies[index % 10])
        if index % 10 == 9:
            assert response.status_code == 400
            return "corrupt"
        assert response.status_code == 200, response.text
        answer = response.json()
        assert (answer["partial"], answer["missing"]) in [(False, []), (True, [victim])]
        fusion = manifests[answer["bundle"]].fusion_for(bundle.members.keys() - answer["missing"])
        expected = fusion.operating(fusion.apply({name: raw[index % 10][name] for name in fusion.members}))
        assert_same(answer["detections"], expected, bundle.classes)
        return "partial" if answer["partial"] else answer["bundle"][:8]

    outcomes, used = Counter(), []
    with ThreadPoolExecutor(8) as clients, ThreadPoolExecutor(1) as operator:
        for phase in range(5):
            sent = [clients.submit(send, index) for index in range(200)]
            sent[10].result()
            if phase in (1, 3):
                client.replicas(victim)[0].kill()
            if phase == 2:
                client.point_at(second)
                operator.submit(client.server.reload).result()
            outcomes.update(future.result() for future in sent)
            client.wait_for_missing()
            used.append(memory() / 1e9)
    print(dict(outcomes), "GB after each 200:", [round(value, 2) for value in used])
    assert outcomes.keys() == {"corrupt", "partial", *(checksum[:8] for checksum in manifests)}
    assert used[-1] < 1.15 * used[0]
