import csv
import io

import cv2
import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from typer.testing import CliRunner

import raydet
from raydet.boxes import Detections, corners
from raydet.cli import app
from raydet.errors import UserError
from raydet.findings.severity import judge, read_severities
from raydet.findings.temperatures import NoTemperatureError, Thermogram, read_thermogram

PARTS = [(60, 120, 40, 80, 0), (160, 120, 40, 80, 0), (260, 120, 40, 80, 0)]


@pytest.fixture
def phases():
    """Generated temperatures: three upright parts at 30, 31.5 and 50 C before a wall at 20."""
    celsius = np.random.default_rng(0).normal(20, 0.02, (60, 80))
    for left, value in {10: 30, 35: 31.5, 60: 50}.items():
        celsius[20:40, left : left + 10] = value
    return celsius


def tiff(values):
    tifffile.imwrite(file := io.BytesIO(), values)
    return file.getvalue()


def test_a_flir_file_gives_what_was_photographed_at_any_emissivity(flir, phases):
    np.testing.assert_allclose(read_thermogram(flir(phases, 0.7)).celsius, phases, atol=0.01)
    shiny, as_set = flir(phases, 0.6), (0.6, 0.95)
    wrongly_set = shiny.replace(*(np.float32(value).tobytes() for value in as_set), 1)
    assert read_thermogram(wrongly_set).celsius.max() < 42
    np.testing.assert_allclose(read_thermogram(wrongly_set, emissivity=0.6).celsius, phases, atol=0.01)


@pytest.mark.parametrize(
    ("units", "stored"),
    [
        ("celsius", lambda c: c.astype(np.float32)),
        ("Kelvin", lambda c: c + 273.15),
        ("fahrenheit", lambda c: c * 1.8 + 32),
        ("centikelvin", lambda c: (100 * c + 27315).round().astype(np.uint16)),
        ("0.01,-100", lambda c: (100 * c + 10000).round().astype(np.uint16)),
    ],
)
def test_a_tiff_is_read_in_its_stated_units(phases, units, stored):
    np.testing.assert_allclose(read_thermogram(tiff(stored(phases)), units).celsius, phases, atol=0.01)


@pytest.mark.parametrize("seed", range(20))
def test_a_rotated_box_holds_the_cells_that_shapely_finds(seed):
    rng = np.random.default_rng(seed)
    celsius, box = rng.normal(30, 5, (30, 40)), rng.uniform([0, 0, 10, 10, -1.5], [160, 120, 90, 40, 1.5])
    rows, columns = np.mgrid[:30, :40] * 4 + 2
    inside = celsius[shapely.contains_xy(shapely.Polygon(corners(box[None])[0]), columns, rows)]
    assert Thermogram(celsius, (160, 120)).inside(box) == pytest.approx(inside)


def test_a_turned_photo_s_sensor_turns_with_it(flir, phases):
    exif = Image.Exif()
    exif[Base.Orientation] = (
        6  # a quarter turn clockwise, so the hot part at the right is shown at the bottom
    )
    assert read_thermogram(flir(phases, exif=exif)).inside(
        np.array([120, 260, 80, 40, 0])
    ).mean() == pytest.approx(50, abs=0.01)


def test_no_temperature_is_guessed(flir, phases):
    def inset(picture):
        return cv2.copyMakeBorder(picture[::2, ::2], 60, 60, 80, 80, cv2.BORDER_CONSTANT, value=(90, 99, 90))

    plain = cv2.imencode(".jpg", phases.astype(np.uint8))[1].tobytes()
    cases = [
        (plain, "celsius", "plain picture"),
        (tiff(phases), None, "units are not stated"),
        (tiff((100 * phases + 27315).astype(np.uint16)), "celsius", "impossible"),
        (flir(phases).replace(b"\0\1" + bytes(10), bytes(12), 1), None, "cannot read"),
        (
            flir(phases, shown=lambda picture: cv2.resize(picture[24:-24, 32:-32], (320, 240))),
            None,
            "line up",
        ),
        (flir(phases, shown=lambda picture: picture[:, 40:-40]), None, "line up"),
        (flir(phases, shown=inset), None, "line up"),
        (flir(phases, shown=np.zeros_like), None, "line up"),
    ]
    for content, units, cause in cases:
        with pytest.raises(NoTemperatureError, match=cause):
            read_thermogram(content, units)


@pytest.mark.parametrize(
    ("temperatures", "air", "expected"),
    [
        ([30, 30.5, 50], None, [(-0.5, "normal"), (0.5, "normal"), (20, "repair at once")]),
        ([30, 45, 46], None, [(-15, "normal"), (15, "repair as time permits"), (16, "repair at once")]),
        ([80, 80, 80], 20, [(60, "repair at once")] * 3),
        ([20, 20, 36], 20, [(0, "normal"), (0, "normal"), (16, "repair at once")]),
        ([150, 150.5], None, [(-0.5, None), (0.5, None)]),
        ([90], None, [(None, None)]),
        ([45], 20, [(25, "monitor until repaired")]),
        ([30, np.nan], None, [(None, None)] * 2),
    ],
)
def test_parts_are_judged_by_their_like_or_by_the_air(temperatures, air, expected):
    boxes = Detections.of([(10 * index + 5, 5, 8, 8, 0) for index in range(len(temperatures))])
    thermogram = Thermogram(np.array([temperatures], float), (10 * len(temperatures), 10))
    readings = judge(thermogram, boxes, read_severities(), air)
    assert [(one.delta_t, one.severity) for one in readings] == expected
    assert all(one.note for one in readings if one.severity is None)


def test_nothing_is_called_normal_for_want_of_evidence(flir, phases):
    def severities(content, boxes, labels=0):
        readings = judge(read_thermogram(content), Detections.of(boxes, labels), read_severities())
        return [one.severity for one in readings]

    assert severities(flir(phases), [PARTS[2], (261, 120, 44, 80, 0)]) == [None] * 2  # one part, found twice
    assert severities(flir(phases), [PARTS[2], (285, 120, 40, 80, 0)]) == [None] * 2
    assert severities(flir(phases), PARTS, [0, 1, 2]) == [None] * 3
    assert severities(flir(phases, top=16500), PARTS) == [None] * 3  # all beyond the camera's range
    assert severities(flir(phases), [PARTS[0], (900, 900, 9, 9, 0)]) == [None] * 2


@pytest.fixture
def photos(flir, phases, tmp_path):
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2024:07:01 13:05:00", Base.OffsetTimeOriginal: "-03:00"}
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "S",
        GPS.GPSLatitude: (33, 30, 36),
        GPS.GPSLongitudeRef: "W",
        GPS.GPSLongitude: (70, 15, 0),
    }
    (folder := tmp_path / "photos" / "day 1").mkdir(parents=True)
    (folder / "bay.jpg").write_bytes(flir(phases, exif=exif))
    Image.new("RGB", (320, 240)).save(folder / "plain.jpg")
    (folder / "broken.jpg").write_text("not an image")
    rows = [["day 1/bay.jpg", "=<b>clamp", *box, 0.9, "T-17"] for box in PARTS]
    rows += [[name, "clamp", *PARTS[0], 0.8, ""] for name in ("plain.jpg", "broken.jpg", "gone.jpg")]
    header = ["image", "class", "cx", "cy", "w", "h", "angle_deg", "score", "asset"]
    with (tmp_path / "boxes.csv").open("w") as file:
        csv.writer(file).writerows([header, *rows, ["empty.jpg"]])
    return tmp_path


def test_the_command_writes_the_worst_first(photos):
    files = {"images": "photos", "out": "found.csv", "report": "found.html"}
    options = [f"--{key}={photos / name}" for key, name in files.items()]
    done = CliRunner().invoke(app, ["findings", str(photos / "boxes.csv"), *options])
    assert "1  repair at once" in done.stdout
    rows = list(csv.DictReader((photos / "found.csv").read_text().splitlines()))
    assert list(rows[0])[7:] == [
        "score",
        "asset",
        *(["t_max", "t_mean", "delta_t", "severity", "time", "latitude", "longitude", "reference", "note"]),
    ]
    assert [row["severity"] for row in rows] == ["repair at once", "investigate", "", "", "", "normal"]
    assert [float(rows[0][key]) for key in ("t_max", "t_mean", "delta_t")] == pytest.approx(
        [50, 50, 20], abs=0.02
    )
    assert [rows[0][key] for key in ("class", "asset", "time", "latitude", "longitude")] == [
        "'=<b>clamp",
        "T-17",
        "2024-07-01T13:05:00-03:00",
        "-33.51",
        "-70.25",
    ]
    assert all(row["note"] and not row["t_max"] for row in rows[2:5])
    page = (photos / "found.html").read_text()
    assert "2 of 6 parts need attention, and 3 could not be judged" in page
    assert page.count("<img") == 8
    assert "<b>" not in page


def test_a_user_s_table_replaces_the_shipped_one(photos):
    def severities(text):
        (photos / "table.yaml").write_text(text)
        found = raydet.write_findings(
            photos / "boxes.csv", photos / "photos", photos / "f.csv", severities=photos / "table.yaml"
        )
        return [one.reading.severity for one in found if one.reading.t_max]

    assert severities("[{name: 一般, t_max: 31}, {name: 危急, t_max: 45}]") == ["危急", "一般", "normal"]
    with pytest.raises(UserError, match="from mild to worst"):
        severities("[{name: bad, similar: 9}, {name: mild, similar: 1}]")


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("boxes.csv", {}, "would change the input"),
        ("photos/day 1/bay.jpg", {}, "would change the input"),
        ("f.csv", {"emissivity": 95}, "at most 1"),
        ("f.csv", {"air": 293}, "in Celsius"),
        ("f.csv", {"units": "rankine"}, "not a unit"),
    ],
)
def test_mistakes_are_named(photos, out, options, message):
    with pytest.raises(UserError, match=message):
        raydet.write_findings(photos / "boxes.csv", photos / "photos", photos / out, **options)


def test_cells_without_data_are_no_temperatures(phases):
    stored = (100 * phases + 27315).astype(np.uint16)
    stored[:, :18] = 0
    boxes = Detections.of([(4, 30, 4, 20, 0), (15, 30, 10, 20, 0), (40, 30, 10, 20, 0)])
    readings = judge(read_thermogram(tiff(stored), "centikelvin"), boxes, read_severities())
    assert [(one.t_max, one.severity) for one in readings] == [
        (None, None),
        (30, None),
        (31.5, "investigate"),
    ]


def test_a_picture_takes_the_temperatures_of_its_export_at_any_size(photos, phases):
    def highest():
        found = raydet.write_findings(
            photos / "boxes.csv", photos / "photos", photos / "f.csv", units="celsius"
        )
        return found[0].reading.t_max

    picture = photos / "photos" / "day 1" / "bay.jpg"
    Image.open(picture).copy().save(picture)  # which drops FLIR's data
    assert highest() is None
    picture.with_suffix(".tif").write_bytes(tiff(phases))
    assert highest() == 50
    picture.unlink()
    assert highest() is None


def test_a_class_is_one_however_it_is_typed_and_a_total_is_no_box(photos):
    rows = "image,class,cx,cy,w,h,angle_deg\nbay,Clamp,60,120,40,80,0\nbay,clamp,260,120,40,80,0\n"
    arguments = photos / "boxes.csv", photos / "photos", photos / "f.csv"
    (photos / "boxes.csv").write_text(rows)
    assert raydet.write_findings(*arguments)[0].reading.severity == "repair at once"
    (photos / "boxes.csv").write_text(rows + "Total,,320,240,80,160,0\n")
    with pytest.raises(UserError, match="line 4: this box has no class"):
        raydet.write_findings(*arguments)
