import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE, Popen

import pytest

from raydet.errors import UserError
from raydet.files import atomic, new_folder, protect, read_text, write_text


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *[(name, "utf-8") for name in ["Dië Nôbü-Veçménâ", "烟", "℃µ"]],
        *[("绝缘子", encoding) for encoding in ["utf-8-sig", "utf-16", "gbk"]],
        *[(name, "cp1252") for name in ["señal", "fumée", "Überspannungsableiter"]],
    ],
)
def test_names_among_numbers_read_unchanged(tmp_path, name, encoding):
    text = "image,class,cx\n" + f"0_100_30.jpg,{name},556.76\n" * 4
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.csv") == text


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def fail():
        with atomic(tmp_path / "a.txt") as scratch:
            scratch.write_text("half")
            raise KeyboardInterrupt

    write_text(tmp_path / "a.txt", "old")
    with pytest.raises(KeyboardInterrupt):
        fail()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_impossible_outputs_are_user_errors(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="is a folder"):
        write_text(tmp_path, "")
    with pytest.raises(UserError, match="cannot be written"):
        write_text(tmp_path / "file" / "a.txt", "")


def test_inputs_are_protected_under_any_name(tmp_path):
    (tmp_path / "a.csv").touch()
    (tmp_path / "link.csv").symlink_to(tmp_path / "a.csv")
    for source in [tmp_path / "link.csv", tmp_path]:
        protect([source], tmp_path / "new.csv")
        with pytest.raises(UserError, match="would change the input"):
            protect([source], tmp_path / "a.csv")


WRITER = """
import sys, pathlib, raydet.files
with getattr(raydet.files, sys.argv[1])(pathlib.Path(sys.argv[2])):
    print(flush=True)
    input()
"""


def start(kind, path):
    writer = Popen([sys.executable, "-c", WRITER, kind, path], stdin=PIPE, stdout=PIPE)
    writer.stdout.readline()
    return writer


def test_a_folder_with_only_a_dead_draft_is_empty(tmp_path):
    with start("atomic", tmp_path / "out" / "a") as writer:
        writer.kill()
    with new_folder(tmp_path / "out") as draft:
        write_text(draft / "below" / "b", "")
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "below", "b"]


@pytest.mark.parametrize("kind", ["atomic", "new_folder"])
def test_a_killed_writer_s_draft_goes_with_the_next_write_and_a_live_one_s_stays(kind, tmp_path):
    with start(kind, tmp_path / "killed") as killed, start(kind, tmp_path / "live") as live:
        killed.kill()
        killed.wait()
        assert len(list(tmp_path.iterdir())) == 2
        write_text(tmp_path / "next", "")
        live.communicate(b"\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["live", "next"]


def test_writers_side_by_side_do_not_trip_over_each_other_s_drafts(tmp_path, monkeypatch):
    monkeypatch.setattr("raydet.files.TIDY_SECONDS", 1e-9)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: write_text(tmp_path / f"{number}.txt", str(number)), range(300)))
    assert sorted(int(file.read_text()) for file in tmp_path.glob("*.txt")) == list(range(300))
