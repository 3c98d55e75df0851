from raydet.boxes import Detections
from raydet.data.check import check_dataset
from raydet.data.dataset import Dataset, Sample


def test_a_tall_upright_box_has_no_angle():
    dataset = Dataset(("pole",), (Sample("a.jpg", Detections.of([30, 30, 10, 40, 0])),), False)
    pole = check_dataset(dataset).splits["unsplit"].classes["pole"]
    assert (pole.long_side[1], pole.short_side[1], pole.angle_deg) == (40, 10, (0, 0, 0))
