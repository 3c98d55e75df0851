import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from raydet.cli import app
from raydet.errors import UserError


def check(folder, rows, *options):
    for index in range(20):  # each an image of its own, but 16 and 17, which are 0 and 1 again
        noise = np.random.default_rng(index - 16 * (index in (16, 17))).integers(
            256, size=(64, 64), dtype=np.uint8
        )
        Image.fromarray(noise).save(folder / f"{index}.png")
    (folder / "labels.csv").write_text("\n".join(["image,class,cx,cy,w,h,angle_deg,split", *rows]))
    words = ["data", "check", folder / "labels.csv", "--sheet", folder / "sheet.boxes.jpg", *options]
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_it_counts_the_test_images_that_leak(tmp_path):
    (tmp_path / "groups.csv").write_text(
        "\n".join(["image,group", *(f"{i}.png,{i % 18}" for i in range(19)), "19.png,x"])
    )
    rows = [f"{i}.png,a,30,30,9,9,0,{'train' if i < 15 else 'test'}" for i in range(20)]
    assert "3 of the 5 test images leak" in check(tmp_path, rows).stdout


def test_a_set_without_boxes_fails_a_strict_check(tmp_path):
    result = check(tmp_path, [f"{i}.png,,,,,,," for i in range(20)], "--strict")
    assert (result.exit_code, "No boxes (1)" in result.stdout) == (1, True)


def test_many_like_problems_or_faults_are_one_line(tmp_path):
    rows = [f"{i}.png,a,300,30,9,9,0," for i in range(20)]
    assert check(tmp_path, rows).stdout.count("outside the image") == 1
    assert check(tmp_path, rows, "--all").stdout.count("outside the image") == 20
    with pytest.raises(UserError) as error:
        check(tmp_path, [f"{i}.png,a,{i}px,30,9,9,0," for i in range(19)] + ["19.png,a,3,3,9,9,0,holdout"])
    _, first, last = str(error.value).splitlines()
    assert "line 2: cx is '0px'" in first
    assert "Like faults are in 18 more places" in first
    assert "holdout" in last


def test_the_sheet_shows_empty_images_too(tmp_path):
    check(tmp_path, [f"{i}.png,a,30,30,40,40,0," if i < 16 else f"{i}.png,,,,,,," for i in range(20)])
    sheet = np.asarray(Image.open(tmp_path / "sheet.boxes.jpg"), dtype=int)[-4 * 384 :]
    coloured = np.ptp(sheet, axis=2).reshape(4, 384, 4, 480).max(axis=(1, 3)) > 80
    assert coloured.sum() == 12
