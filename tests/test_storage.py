from pathlib import Path

import pytest

from raydet.errors import UserError
from raydet.files import write_text
from raydet.storage import Store, fetch, is_remote, written


def test_a_fetched_folder_follows_the_bucket(bucket):
    for key in ("data/a b.txt", "data/深/b#1?.txt", "data/gone.txt", "data-2/other.txt"):
        bucket.put(key, key.encode())
    folder = fetch(f"{bucket.url}/data/")
    kept = (folder / "a b.txt").stat().st_ino
    bucket.client.delete_object(Bucket=bucket.name, Key="data/gone.txt")
    bucket.put("data/深/b#1?.txt", b"changed")

    assert fetch(f"{bucket.url}/data") == folder
    found = {file.relative_to(folder).as_posix(): file.read_text() for file in folder.rglob("*.txt")}
    assert found == {"a b.txt": "data/a b.txt", "深/b#1?.txt": "changed"}
    assert (folder / "a b.txt").stat().st_ino == kept  # it was not downloaded again


def test_a_store_deletes_only_what_it_has_seen(bucket):
    bucket.put("run/old.txt", b"old")
    bucket.put("run/unseen.txt", b"another worker's")
    with Store.at(f"{bucket.url}/run") as store:
        store.pull(store.path / "old.txt")
        (store.path / "old.txt").rename(store.path / "new.txt")
        (store.path / ".lock").touch()
        store.push()
    assert bucket.files() == ["run/new.txt", "run/unseen.txt"]
    assert bucket.get("run/new.txt") == b"old"


def test_a_failed_write_leaves_the_old_file(bucket):
    def write(content, fail):
        with written(f"{bucket.url}/boxes.csv") as path:
            path.write_bytes(content)
            if fail:
                raise KeyboardInterrupt

    write(b"whole", fail=False)
    with pytest.raises(KeyboardInterrupt):
        write(b"half", fail=True)
    assert bucket.get("boxes.csv") == b"whole"


@pytest.mark.parametrize(
    ("path", "message"), [("/nothing", "no such file"), ("-not/data", "no such file"), ("/../x", "not a URL")]
)
def test_a_wrong_url_is_named(bucket, path, message):
    with pytest.raises(UserError, match=message):
        fetch(bucket.url + path)


def test_another_scheme_is_not_taken_for_a_local_folder():
    with pytest.raises(UserError, match="reads no ftp://"):
        is_remote("ftp://host/runs")


def test_a_file_that_cannot_be_uploaded_is_kept(bucket):
    with (
        pytest.raises(UserError, match="is kept in") as caught,
        written(f"{bucket.url}-not/boxes.csv") as path,
    ):
        path.write_text("hours of work")
    kept = Path(str(caught.value).rpartition("is kept in ")[2].removesuffix("."))
    assert kept.read_text() == "hours of work"
    kept.unlink()


def test_a_url_is_never_written_as_a_local_folder():
    with pytest.raises(UserError, match="only to this machine"):
        write_text(Path("s3://bucket/file"), "")
