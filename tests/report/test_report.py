import base64
import re
import shutil
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import pytest
from PIL import Image

from raydet.boxes import Detections
from raydet.config import EnsembleConfig
from raydet.data.dataset import Dataset, Sample
from raydet.ensemble import fit_fusion
from raydet.report import Facts, study_detector, study_ensemble, write_report

CLASS, FIRST, SECOND = r"<script>$\bad$ 烟", "_<b>a", "$b$"
BOXES = [[20 + 40 * i, 20, 30, 10, 0.3] for i in range(4)]
FACTS = {FIRST: Facts(30, 2_000_000, [3, 2], {2: 0.5}), SECOND: Facts(12, 500_000)}


def split(name, first, second, path=None):
    """Each member finds the given objects, and has one false alarm."""
    samples = tuple(Sample(f"<i>{i}.png", Detections.of(BOXES), path, split=name) for i in range(10))
    found = {
        member: [Detections.of([*BOXES[rows], [9, 60, 9, 9, 0]], scores=[0.9] * len(BOXES[rows]) + [0.2])]
        * 10
        for member, rows in ((FIRST, first), (SECOND, second))
    }
    return Dataset((CLASS, "absent"), samples, True), found


def page(tmp_path, study):
    write_report(tmp_path / "report.html", study)
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def words(html):
    return " ".join(unescape(re.sub(r"(?s)<style>.*</style>|<[^>]*>", " ", html)).split())


@pytest.fixture(scope="module")
def fitted():
    val = split("val", slice(0, 3), slice(2, 4))
    return fit_fusion(*val, EnsembleConfig()), EnsembleConfig(), val


def test_the_verdict_is_on_test_against_the_best_member_on_val(fitted, tmp_path):
    Image.new("RGB", (200, 80)).save(tmp_path / "image.png")
    test = split("test", slice(0, 1), slice(1, 3), tmp_path / "image.png")
    html = page(tmp_path, study_ensemble(*fitted, test, FACTS, "Timed on a desk."))
    text = words(html)
    assert f"Deploy the ensemble: it is more accurate than {FIRST}, the member that led on val" in text
    assert "it finds 75% of the objects" in text
    assert "mAP50 0.750 against 0.250" in text
    assert re.search(r"its merit was 1.000 against 0.750 for .* alone, a margin of \+25.0 points", text)
    assert "+50.0 95% interval +50.0 to +50.0" in text
    for expected in ("over 10 runs of neighbouring frames", "2.50 M 42 ms", "Timed on a desk.", "Training"):
        assert expected in text
    assert html.count("data:image/jpeg") == 10  # the last object of each image is missed

    assert not re.search(r"<script|<b>a|<i>\d", html)
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)"', html))
    charts = [base64.b64decode(chart) for chart in re.findall(r"svg\+xml;base64,([^\"]*)", html)]
    drawn = {text for chart in charts for text in ElementTree.fromstring(chart).itertext()}
    assert {CLASS, FIRST, SECOND} <= drawn


def test_without_a_test_split_the_page_says_so(fitted, tmp_path):
    text = words(page(tmp_path, study_ensemble(*fitted, None)))
    assert "There is no test split" in text
    assert "2 detectors against 1" in text


def test_no_gain_is_not_called_one(fitted, tmp_path):
    text = words(page(tmp_path, study_ensemble(*fitted, split("test", slice(0, 2), slice(0, 2)))))
    assert "do not show that it beats" in text


def test_a_detector_that_finds_nothing(fitted, tmp_path):
    dataset, _ = fitted[2]
    text = words(page(tmp_path, study_detector("silent", dataset, [Detections.of()] * 10)))
    assert "it finds 0% of the objects" in text
    assert text.count("no box") == 12


def test_the_score_without_near_duplicates(tmp_path):
    dataset, found = split("test", slice(0, 4), slice(0, 1))
    assert "near-duplicates" not in page(tmp_path, study_detector("a", dataset, found[FIRST]))
    samples = tuple(replace(one, twin="seen.png" if i < 6 else None) for i, one in enumerate(dataset.samples))
    study = study_detector("a", replace(dataset, samples=samples), found[FIRST][:6] + found[SECOND][6:])
    text = words(page(tmp_path, study))
    assert "6 of these 10 images are near-duplicates" in text
    assert "mAP50 is 0.250 , against 0.700" in text


def test_a_member_that_finds_nothing_is_best_at_nothing(fitted, tmp_path):
    test = split("test", slice(0, 3), slice(0, 0))
    html = page(tmp_path, study_ensemble(*fitted, test, FACTS, "Timed on a desk."))
    scores = html[html.index("LaECE at thresholds") :]
    row = next(row for row in scores.split("<tr") if SECOND in row)
    assert re.findall("<td>(.*?)</td>", row)[7:9] == ["0.2000", "–"]  # noqa: RUF001
    assert 'class="best"' not in row


def test_views_share_their_members_parameters_and_curve_and_are_no_rival(tmp_path):
    dataset, found = split("val", slice(0, 3), slice(2, 4))
    val, config = (dataset, {"a": found[SECOND], "a@mirror": found[FIRST]}), EnsembleConfig()
    facts = dict.fromkeys(val[1], FACTS[FIRST])
    study = study_ensemble(fit_fusion(*val, config), config, val, val, facts)
    assert [row.name for row in study.members if row.facts.loss] == ["a"]
    text = words(page(tmp_path, study))
    assert "more accurate than a, the member that led on val" in text
    assert "mAP50 1.000 against 0.500" in text
    assert "2.00 M 60 ms" in text


def test_clean_images_and_the_trade_between_recall_and_false_alarms(tmp_path):
    truth = [Detections.of(BOXES[:2])] * 6 + [Detections.of()] * 4
    found = [Detections.of(BOXES[:2], scores=[0.9, 0.2])] * 6 + [
        Detections.of(BOXES[0], scores=score) for score in (0.6, 0.2, 0.2, 0.01)
    ]
    dataset = Dataset(("a",), tuple(Sample(f"{i}.png", one) for i, one in enumerate(truth)), True)
    text = words(page(tmp_path, study_detector("d", dataset, found, {"a": 0.5})))
    assert (
        "finds 50% of the objects. It raises 0.10 false alarms an image, and flags 25% of the images" in text
    )
    assert (
        "0.12 100% 0.30 3 of 4 0.25 50% 0.10 1 of 4 Each class's own 50% 0.10 1 of 4 0.7 50% 0.00 0 of 4"
        in text
    )


def test_figures_that_read_the_same_are_bold_alike(fitted, tmp_path):
    study = study_ensemble(*fitted, split("test", slice(0, 3), slice(0, 3)))
    first, second = study.members
    nudged = replace(second, scores=second.scores.model_copy(update={"map50": first.scores.map50 + 1e-5}))
    html = page(tmp_path, replace(study, members=[first, nudged]))
    rows = html[html.index("LaECE at thresholds") :].split("<tr")[1:3]
    assert [re.search("<td.*?</td>", row)[0] for row in rows] == ['<td class="best">0.750</td>'] * 2


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_nothing_is_cut_off_on_a4(tmp_path):
    from playwright.sync_api import sync_playwright

    dataset, found = split("val", slice(0, 3), slice(2, 4))
    val = dataset, {f"mcm-oriented-rcnn-{number}": found[[FIRST, SECOND][number % 2]] for number in range(6)}
    page(tmp_path, study_ensemble(fit_fusion(*val, EnsembleConfig()), EnsembleConfig(), val, val))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        paper = browser.new_page(viewport={"width": 703, "height": 1000})  # 210 mm less the margins
        paper.emulate_media(media="print")
        paper.goto((tmp_path / "report.html").as_uri())
        places = [one.bounding_box() for one in paper.locator("table, img, p").all()]
        assert max(place["x"] + place["width"] for place in places) <= 703
