import pytest

from raydet.cli.tables import print_table

COLUMNS = ["Detector", "mAP50", "11-pt", "mAP75", "mAP50-95", "LaECE", "P", "R", "F1"]


@pytest.mark.parametrize(("terminal", "name"), [("1", "mcm-oriented-rcnn-r50"), ("0", "long-" * 12)])
def test_a_member_keeps_to_one_line(terminal, name, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("COLUMNS", "80")
    print_table("val", COLUMNS, {name: [0.5] * 8})
    [row] = [line for line in capsys.readouterr().out.splitlines() if "0.5000" in line]
    assert row.split() == [name, *["0.5000"] * 8]
