"""Images that a bundle must scale or cut up."""

import csv
import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import raydet
from raydet.data.pixels.images import read_image

NUMBERS = ("cx", "cy", "w", "h", "angle_deg", "score")


@pytest.mark.long
def test_deep_tiled_and_turned_images_are_served_as_predicted(start_server, subject, tmp_path):
    source, paths = subject
    plain = read_image(paths[0])[..., 0]
    bundle = shutil.copytree(source, tmp_path / "bundle")
    manifest = json.loads((bundle / "manifest.json").read_text())
    for member in manifest["members"].values():
        member["spec"] |= {"levels": "image", "tiling": {"size": max(plain.shape), "overlap": 0.25}}
    (bundle / "manifest.json").write_text(json.dumps(manifest))

    (folder := tmp_path / "images").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(plain).save(folder / "plain.png")
    Image.fromarray(np.rot90(plain)).save(folder / "turned.jpg", exif=exif)
    Image.fromarray(29315 + 23 * plain.astype(np.uint16)).save(folder / "deep.tiff")
    tifffile.imwrite(folder / "doubles.tiff", plain / 3 + 20)  # which Pillow cannot open
    Image.fromarray(np.tile(plain, (2, 2))).save(folder / "tiled.png")
    raydet.predict(bundle, [folder], tmp_path / "boxes.csv")
    rows = list(csv.DictReader((tmp_path / "boxes.csv").read_text().splitlines()))

    client, counts = start_server(bundle), {}
    for file in folder.iterdir():
        served = client.detect(file.read_bytes()).json()["detections"]
        predicted = [row for row in rows if row["image"] == file.name]
        assert [box["score"] for box in served] == pytest.approx(
            [float(row["score"]) for row in predicted], abs=0.01
        )
        unmatched = [[row["class"], *(float(row[key]) for key in NUMBERS)] for row in predicted]
        for box in served:  # equal tiles tie in score, so rounding orders their boxes
            unmatched.remove(pytest.approx([box["class"], *(box[key] for key in NUMBERS)], abs=0.01))
        assert not unmatched
        counts[file.stem] = len(served)
    assert counts["tiled"] > 2 * counts["plain"]
