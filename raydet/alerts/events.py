"""The events file, and beside it the database that lets a watch go on where it stopped."""

import hashlib
import json
import os
import sqlite3
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import filelock

from raydet.errors import UserError, needing_space

FORMAT_VERSION = 1
TABLES = f"""
    CREATE TABLE IF NOT EXISTS watch (replay INTEGER);
    CREATE TABLE IF NOT EXISTS cameras (name TEXT PRIMARY KEY, state TEXT);
    CREATE TABLE IF NOT EXISTS done (camera TEXT, name TEXT, stamp TEXT, PRIMARY KEY (camera, name));
    CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY, line TEXT, written INTEGER, sent INTEGER);
    PRAGMA user_version = {FORMAT_VERSION};
"""

DONE = "REPLACE INTO done VALUES (?, ?, ?)"

Event = dict[str, Any]


def new_event(kind: str, camera: str, frame: str | None, time: float, **more: Any) -> Event:
    """Its `id` follows from its content, so that a receiver can tell a repeat."""
    moment = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
    event = {"event": kind, "camera": camera, "frame": frame, "time": moment, **more}
    return event | {"id": hashlib.sha256(json.dumps(event).encode()).hexdigest()[:16]}


class EventLog:
    """A frame's events and the camera's state are one transaction. Only then does the file get the events."""

    def __init__(self, path: Path, database: sqlite3.Connection, to_send: bool) -> None:
        self.path, self.database, self.to_send = path, database, to_send
        self.pictures = path.with_name(f"{path.stem}-pictures")
        self.turn = threading.Lock()

    @classmethod
    @contextmanager
    def at(cls, path: Path, replay: bool, to_send: bool) -> Iterator[Self]:
        """A replay starts anew. With `to_send`, each event is kept until `mark_sent`."""
        state = path.with_name(f"{path.name}.state")
        if path.is_dir() or (not state.exists() and path.exists() and path.stat().st_size):
            raise UserError(
                f"{path}: exists, but {state.name} does not, so no watch can go on in it. Choose a new file."
            )
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(path.with_name(f".{path.name}.lock")).acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"{path}: another watch is writing this file. Choose another.") from None
        except OSError as error:
            raise UserError(f"{path}: {error.strerror}. Choose another place.") from None
        with lock, needing_space(path), closing(sqlite3.connect(state, check_same_thread=False)) as database:
            _prepare(database, state, replay)
            path.open("wb" if replay else "ab").close()
            log = cls(path, database, to_send)
            log._write()
            yield log

    def states(self) -> dict[str, str]:
        """Of every camera that has been watched."""
        with self.turn:
            return dict(self.database.execute("SELECT name, state FROM cameras"))

    def record(self, camera: str, state: str, events: Sequence[Event], done: Mapping[str, str]) -> None:
        """`done` has the frame's stamp under its name."""
        rows = [(json.dumps(event, ensure_ascii=True) + "\n", not self.to_send) for event in events]
        with self.turn:
            with self.database:
                self.database.execute("REPLACE INTO cameras VALUES (?, ?)", [camera, state])
                self.database.executemany(DONE, _rows(camera, done))
                self.database.executemany("INSERT INTO events VALUES (NULL, ?, 0, ?)", rows)
            self._write()

    def unsent(self) -> tuple[int, Event] | None:
        """The oldest event that the webhook has not taken, with its number."""
        with self.turn:
            row = self.database.execute(
                "SELECT number, line FROM events WHERE NOT sent ORDER BY 1"
            ).fetchone()
        return row and (row[0], json.loads(row[1]))

    def mark_sent(self, number: int) -> None:
        with self.turn, self.database:
            self.database.execute("UPDATE events SET sent = 1 WHERE number = ?", [number])

    def _write(self) -> None:
        rows = self.database.execute("SELECT line FROM events WHERE NOT written ORDER BY number")
        if not (text := "".join(line for (line,) in rows).encode()):
            return
        with self.path.open("a+b") as file:
            # A kill may have come after any part of this was written.
            file.seek(max(file.tell() - len(text), 0))
            tail = file.read()
            file.write(text[next(size for size in range(len(tail), -1, -1) if tail.endswith(text[:size])) :])
            file.flush()
            os.fsync(file.fileno())
        with self.database:
            self.database.execute("UPDATE events SET written = 1")
            self.database.execute("DELETE FROM events WHERE sent")


class Done:
    """The frames of a folder or a video that have been judged or passed over: their stamps, by name."""

    def __init__(self, log: EventLog, camera: str) -> None:
        self.log, self.camera = log, camera
        with log.turn:
            rows = log.database.execute("SELECT name, stamp FROM done WHERE camera = ?", [camera])
            self.stamps: dict[str, str] = {os.fsdecode(name): stamp for name, stamp in rows}

    def add(self, stamps: Mapping[str, str]) -> None:
        self.stamps.update(stamps)
        with self.log.turn, self.log.database as database:
            database.executemany(DONE, _rows(self.camera, stamps))

    def forget(self, names: Collection[str]) -> None:
        rows = _rows(self.camera, {name: self.stamps.pop(name) for name in names})
        with self.log.turn, self.log.database as database:
            database.executemany("DELETE FROM done WHERE camera = ? AND name = ? AND stamp = ?", rows)


def _rows(camera: str, stamps: Mapping[str, str]) -> list[tuple[str, bytes, str]]:
    """A file's name need not be valid Unicode."""
    return [(camera, os.fsencode(name), stamp) for name, stamp in stamps.items() if stamp]


def _prepare(database: sqlite3.Connection, state: Path, replay: bool) -> None:
    try:
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise UserError(f"{state}: format {version} is from a newer raydet. Upgrade raydet.")
    except sqlite3.DatabaseError:
        raise UserError(f"{state}: not the state of a watch. Choose a new events file.") from None
    database.executescript(TABLES)
    with database:
        if database.execute("SELECT * FROM watch WHERE replay != ?", [replay]).fetchone():
            earlier = "a live watch" if replay else "a replay"
            raise UserError(f"{state.with_suffix('')}: holds the events of {earlier}. Choose a new file.")
        for table in ("watch", "cameras", "done", "events") if replay else ("watch",):
            database.execute(f"DELETE FROM {table}")
        database.execute("INSERT INTO watch VALUES (?)", [replay])
