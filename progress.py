#!/usr/bin/env python3
"""Progress: what happened in this project while you were not watching?

Coding agents append to a journal, and a person reads it in the terminal. Each section
below opens with `# ===` and leans only on the ones before it:

    Entries         what may be written, and how text is made safe
    Projects        which project a folder belongs to
    Journal         the SQLite file, and all the SQL
    MCP server      the one tool, over stdio, in both eras of the protocol
    Markers         finding `intent:` lines in an agent's words
    Settings files  adding our part to a person's file, and taking it out again
    Agents          all that differs between Claude Code, Codex, Gemini CLI and opencode
    Intents         filing markers, from a transcript or from a pipe
    Setup           wiring an agent, and checking that wiring
    Layout          entries as lines of terminal cells
    Reader state    what is loaded, what is selected, and what each key does
    Reader screen   the reader's state as lines, and curses
    Command line    the commands

Every conversation and every hook launches this file, and imports are dear. So records are
plain classes, patterns are compiled on first use, and a module that only some commands need
is imported where they need it.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import re
import signal
import sqlite3
import sys
import time
import unicodedata
from contextlib import contextmanager, suppress
from datetime import date, datetime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence
    from typing import IO, Any, NoReturn

    Json = dict[str, Any]
    TomlValues = dict[tuple[str, ...], list[str]]  # The scalars under each full key, as text.
    Bookmark = tuple[str, int, int]  # A transcript, a position, and a checksum of what led to it.
    Line = list[tuple[str, str]]  # Pieces of text, each with the name of its style.

__version__ = "1.0.0"


# === Entries: what may be written, and how text is made safe. No I/O. ============================

MAX_TEXT = 500
MAX_LABEL = 80  # A step, or an agent's name.
CLIENT_NAMES = {
    "claude-code": "claude",
    "codex-mcp-client": "codex",
    "gemini-cli-mcp-client": "gemini",
}

ESCAPE_SEQUENCE = (
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # Colours and cursor movement.
    r"|(?:\x1b[]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x90-\x9f\n]*(?:\x07|\x1b\\|\x9c)"  # Titles.
    r"|\x1b[ -/]*[0-~]"
)
CONTROL_OR_BIDI = r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"

TOKEN = r"""(?ax) (?<![A-Za-z0-9]) (?:
      sk-(?:ant|proj|svcacct|admin|or|None)-[\w-]{20,} | sk-[A-Za-z0-9]{20}[\w-]*
    | gh[pousr]_[A-Za-z0-9]{36,} | github_pat_\w{22,}
    | gl(?:pat|dt|rt|ptt|cbt|oas)-[\w-]{20,}(?:\.\w+)*
    | A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])
    | AIza[\w-]{35,} | ya29\.[\w-]{20,}(?:\.[\w-]+)* | GOCSPX-[\w-]{28,}
    | (?:xox[abeprs]|xapp)-\d[A-Za-z0-9-]{10,}
    | (?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{20,}
    | (?<![_-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+
)"""
BEARER_TOKEN = r"""(?ai)(?<![a-z0-9])(bearer:? ["'`]?)([\w.~+/%-]{19,}[\w~+/-]=*)"""
URL_PASSWORD = r"""(?x) (://[^\s:/[]*:)
    (?! \d*/ | \d+\?[\w.-]+= )  # A port, and then a path or a query.
    (?: [^\s/]+ | [^\s@]{1,200}(?<!/) ) @
"""
WORD = r"[A-Za-z]?[a-z]{0,14}(?:[A-Z][a-z]{2,14})*\d{0,4}|[A-Z]{2,8}"


class ProgressError(Exception):
    """A failure the caller can act on; its text is the whole message."""


class Entry:
    """A stored entry, safe to show whoever wrote the row. A missing label is ''."""

    def __init__(self, entry_id: int, created_ms: int, *fields: str) -> None:
        self.id = entry_id
        self.created_ms = created_ms
        self.kind, self.text, self.step, self.agent, self.worktree = map(harmless, fields)


class Intent:
    """A marker on its way to the journal. One from a pipe has no time or key of its own."""

    def __init__(self, text: str, step: str, said_ms: int | None = None, key: str = "") -> None:
        self.text = text
        self.step = step
        self.said_ms = said_ms
        self.key = key


def harmless(text: str) -> str:
    """Return text on one line, without anything that a terminal would act on."""
    if text.isprintable():
        return text
    text = re.sub(r"\s", " ", re.sub(ESCAPE_SEQUENCE, "", text))
    return re.sub(r"[\ud800-\udfff]", "\ufffd", re.sub(CONTROL_OR_BIDI, "", text))


def clean(text: str) -> str:
    return " ".join(harmless(text).split())


def redact(text: str) -> str:
    """Hide the credentials in cleaned text. Every pattern takes linear time."""
    text = re.sub(URL_PASSWORD, r"\1[redacted]@", text)
    # Neither `bearer` nor `sk-` is proof: they also stand before paths and names.
    text = re.sub(BEARER_TOKEN, lambda m: m[0] if is_words(m[2]) else m[1] + "[redacted]", text)
    return re.sub(TOKEN, hide_token, text)


def hide_token(match: re.Match[str]) -> str:
    token = match[0]
    return (
        token if token.startswith("sk-") and len(token) < 64 and is_words(token) else "[redacted]"
    )


def is_words(text: str) -> bool:
    return all(re.fullmatch(WORD, part) for part in re.split(r"[-_./]", text))


def check_report(arguments: Json) -> tuple[str, str, str]:
    """Return the kind, text and step to store for a report, or refuse it."""
    kind = arguments.get("type")
    kind = clean(kind).lower() if isinstance(kind, str) else None
    if kind == "intent":
        raise ProgressError(
            'type cannot be "intent": Progress records intents itself, from the `intent:` line '
            'of a reply. Write that line instead, and report only "done" or "blocked"'
        )
    if kind not in ("done", "blocked"):
        raise ProgressError('type must be "done" or "blocked"')
    text = check_field(arguments, "text", MAX_TEXT)
    if not text:
        raise ProgressError("text is empty; say in one sentence what is done or what blocks you")
    return kind, text, check_field(arguments, "step", MAX_LABEL)


def check_field(arguments: Json, name: str, limit: int) -> str:
    value = arguments.get(name)
    if value is None:
        return ""
    if not isinstance(value, str):
        raise ProgressError(f"{name} must be a string")
    value = clean(value)
    if len(value) > limit:
        raise ProgressError(f"{name} has {len(value)} characters; shorten it to {limit} or fewer")
    return redact(value)


def agent_name(*candidates: object) -> str:
    """Return the first usable name, in the one form that it has everywhere."""
    names = (clean(candidate) for candidate in candidates if isinstance(candidate, str))
    name = next(filter(None, names), "agent")
    if not name.isalpha() or len(name) > 15:  # A plain word is no token: spare the patterns.
        name = redact(name)
    name = name.lower()[:MAX_LABEL]
    return CLIENT_NAMES.get(name, name)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def local(ms: int) -> time.struct_time:
    return time.localtime(max(0, min(ms // 1000, 2**35)))  # A damaged row may hold any number.


def full_time(ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", local(ms))


# === Projects: which project a folder belongs to. ================================================


class Project:
    """A main checkout's real path, and the folder name of the linked worktree in use, or ''."""

    def __init__(self, path: str, worktree: str = "") -> None:
        self.path = storable(path)
        self.worktree = clean(storable(worktree))


def storable(path: str) -> str:
    """SQLite takes only valid UTF-8, and a file name may be any bytes."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def short_path(path: str) -> str:
    home = os.path.realpath(os.path.expanduser("~"))
    return harmless("~" + path[len(home) :] if (path + os.sep).startswith(home + os.sep) else path)


def find_project(folder: str) -> Project:
    folder = os.path.realpath(folder)
    found = nearest_git_dir(folder)
    if not found:
        return Project(folder)
    # At the top of a checkout there is nothing to search for, and starting git takes time.
    git_dir, checkout = found if found[1] == folder else ask_git(folder) or found
    common_dir = follow(git_dir, "commondir")  # Only a linked worktree has this file.
    if not common_dir:
        return project_of(git_dir)
    worktree = os.path.basename(checkout or linked_checkout(git_dir))
    return Project(project_of(common_dir).path, worktree)


def ask_git(folder: str) -> tuple[str, str] | None:
    """Return the git directory and the checkout, which is '' in a git directory itself."""
    import subprocess

    try:
        answer = subprocess.run(
            ["git", "-C", folder, "rev-parse", "--absolute-git-dir", "--show-toplevel"],
            env={name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=5,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    git_dir, _, checkout = os.fsdecode(answer.stdout).removesuffix("\n").partition("\n")
    return (os.path.realpath(git_dir), checkout) if is_git_dir(git_dir) else None


def nearest_git_dir(folder: str) -> tuple[str, str] | None:
    """Answer as `ask_git` does, from the files alone: git may be missing, or refuse."""
    while True:
        git_dir = follow(folder, ".git", "gitdir: ") or os.path.join(folder, ".git")
        if is_git_dir(git_dir):
            return os.path.realpath(git_dir), folder
        if is_git_dir(folder):
            return folder, ""
        folder, below = os.path.split(folder)
        if not below:
            return None


def is_git_dir(path: str) -> bool:
    def has(name: str) -> bool:
        return os.path.exists(os.path.join(path, name))

    return bool(path) and has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def project_of(common_dir: str) -> Project:
    """Return the project whose history is kept in this git directory."""
    parent, name = os.path.split(common_dir)
    if name in (".git", ".bare"):
        return Project(parent)
    checkout = submodule_checkout(common_dir)
    copy = re.fullmatch(r"(?s)((.*)/worktrees/[^/]+)(/modules/.+)", common_dir)
    if not (checkout and copy and is_git_dir(copy[1])):
        return Project(checkout or common_dir)
    # Each worktree of a parent clones the submodule anew, below its own git directory.
    worktree = linked_checkout(copy[1])
    in_parent = os.path.join(project_of(copy[2]).path, os.path.relpath(checkout, worktree))
    return Project(submodule_checkout(copy[2] + copy[3]) or in_parent, os.path.basename(worktree))


def submodule_checkout(git_dir: str) -> str:
    """Return where a submodule's `core.worktree` points, or '' if this is no submodule."""
    if "/modules/" not in git_dir:
        return ""
    config = read_git_file(git_dir, "config.worktree") + "\n" + read_git_file(git_dir, "config")
    value = re.search(r"(?m)^[ \t]*worktree ?= ?(.+)", config)
    if not value:
        return ""
    return os.path.realpath(os.path.join(git_dir, re.sub(r'\\(.)|"', r"\1", value[1])))


def linked_checkout(git_dir: str) -> str:
    return os.path.dirname(follow(git_dir, "gitdir"))


def follow(folder: str, name: str, prefix: str = "") -> str:
    """Return the real path named in one of git's pointer files, or '' if there is none."""
    target = read_git_file(folder, name).removeprefix(prefix).rstrip("\r\n")
    return target and os.path.realpath(os.path.join(folder, target))


def read_git_file(folder: str, name: str) -> str:
    return os.fsdecode(read_bytes(os.path.join(folder, name)).replace(b"\0", b""))


def read_bytes(path: str) -> bytes:
    """Return a file's content, or nothing if it cannot be read."""
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""


def start_folder(given: str | None) -> str:
    """Return the folder that `-C` names, or else the current one. It must exist."""
    if given and not os.path.isdir(given):
        raise ProgressError(f"{given} is not a folder; give -C the project's folder")
    try:
        return os.path.abspath(given or ".")
    except FileNotFoundError:
        raise ProgressError("the current folder is gone; give -C the project's folder") from None


# === Journal: the SQLite file, and all the SQL. ==================================================

APPLICATION_ID = 0x50524F47  # "PROG"
FORMAT = 1
LOCK_WAIT = 20.0
MAX_ID = 2**63 - 1
EVERYONE = ""  # The agent's name in the row of the global switch.

SCHEMA = (
    """CREATE TABLE entries(
        id INTEGER PRIMARY KEY AUTOINCREMENT, project TEXT NOT NULL, created_ms INTEGER NOT NULL,
        kind TEXT NOT NULL, text TEXT NOT NULL, step TEXT, agent TEXT, worktree TEXT)""",
    "CREATE INDEX entries_by_project ON entries(project)",
    "CREATE INDEX blocked_by_project ON entries(project) WHERE kind = 'blocked'",
    "CREATE INDEX entries_by_agent ON entries(agent)",
    """CREATE TRIGGER entries_are_final BEFORE UPDATE ON entries BEGIN
        SELECT RAISE(ABORT, 'an entry cannot be changed, only deleted'); END""",
    # The last visit, and a tally of the entries after it. Like an index, the tally is the
    # database's own work, and it keeps the bell instant in a project that nobody visits.
    """CREATE TABLE visits(
        project TEXT PRIMARY KEY, seen_id INTEGER NOT NULL DEFAULT 0, visited_ms INTEGER,
        unread INTEGER NOT NULL, unread_blocked INTEGER NOT NULL) WITHOUT ROWID""",
    """CREATE TRIGGER tally_arrival AFTER INSERT ON entries BEGIN
        INSERT INTO visits(project, unread, unread_blocked)
        VALUES (new.project, 1, new.kind = 'blocked') ON CONFLICT(project) DO UPDATE
        SET unread = unread + 1, unread_blocked = unread_blocked + excluded.unread_blocked; END""",
    """CREATE TRIGGER tally_deletion AFTER DELETE ON entries BEGIN
        UPDATE visits
        SET unread = unread - 1, unread_blocked = unread_blocked - (old.kind = 'blocked')
        WHERE project = old.project AND seen_id < old.id; END""",
    "CREATE TABLE journal(created_ms INTEGER NOT NULL)",
    # Nothing that an agent said before its `since_ms`, or before everyone's, is filed.
    """CREATE TABLE switches(
        agent TEXT PRIMARY KEY, off INTEGER NOT NULL, since_ms INTEGER NOT NULL) WITHOUT ROWID""",
    # What the hooks remember. None of it holds an agent's words.
    """CREATE TABLE conversations(
        id TEXT PRIMARY KEY, project TEXT NOT NULL, worktree TEXT NOT NULL) WITHOUT ROWID""",
    """CREATE TABLE bookmarks(
        transcript TEXT PRIMARY KEY, position INTEGER NOT NULL, checksum INTEGER NOT NULL)
        WITHOUT ROWID""",
    "CREATE TABLE filed(marker TEXT PRIMARY KEY) WITHOUT ROWID",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
ENTRY_COLUMNS = "id, ifnull(CAST(created_ms AS INTEGER), 0), " + ", ".join(
    f"ifnull(CAST({column} AS TEXT), '')"
    for column in ("kind", "text", "step", "agent", "worktree")
)
SEARCHED = "casefold(printf('%s %s %s %s', text, step, agent, worktree))"


class Filter:
    """Which entries: those of one project, perhaps only blocked ones, or ones with some words."""

    def __init__(self, project: str, blocked: bool = False, search: str = "") -> None:
        self.project = project
        self.blocked = blocked
        self.words = search.casefold().split()


class Summary:
    """Where a project stands. Entries with an id up to `seen_id` lie below the divider."""

    def __init__(self, project: str, row: Sequence[Any] = (0, None, 0, 0, 0, 0)) -> None:
        self.project = project
        self.seen_id: int = row[0]
        self.visited_ms: int | None = row[1]
        self.new: int = row[2]
        self.new_blocked: int = row[3]
        self.newest_id: int = row[4]
        self.newest_ms: int = row[5]


def find_home(given: str | None) -> str:
    if given:
        return os.path.abspath(os.path.expanduser(given))
    return folder_from("PROGRESS_HOME") or os.path.join(config_folder(), "progress")


def config_folder() -> str:
    return folder_from("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")


def folder_from(variable: str) -> str:
    folder = os.environ.get(variable, "")
    return os.path.normpath(folder) if os.path.isabs(folder) else ""


def make_folder(folder: str) -> None:
    """Like `os.makedirs`, which would give the private mode to the last folder only."""
    if not os.path.exists(folder):
        make_folder(os.path.dirname(folder))
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)


class Database:
    """The connection to the journal's file, which may be replaced or damaged at any time."""

    def __init__(self, path: str, wait: float) -> None:
        self.path = path
        self.wait = wait
        self.connection: sqlite3.Connection | None = None
        self.last_stamp: tuple[int, int] | None = None

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Hold the lock for the block. Reading a journal that is not there finds an empty one."""
        with self.explaining_errors():
            db = self.begin(write)
            yield db
            db.execute("COMMIT")
            if db is not self.connection:
                db.close()
            elif write:
                self.note_own_write()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()  # This rolls back, and the next use starts afresh.
            if isinstance(error, (sqlite3.Error, OSError, UnicodeDecodeError)):
                raise ProgressError(self.explain(error)) from None
            raise

    def begin(self, write: bool) -> sqlite3.Connection:
        stamp = self.stamp()
        if not self.is_same_file(stamp):
            self.close()
        elif self.connection and stamp != self.last_stamp:
            # SQLite may not notice a backup copied over the file, and trust its cached pages.
            self.connection.execute("PRAGMA shrink_memory")
        if write and not stamp:
            make_folder(os.path.dirname(self.path))
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            stamp = self.stamp()
        self.last_stamp = stamp
        if stamp or write:
            db = self.connection = self.connection or self.connect()
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if not self.is_blank(db):
                return db
            if write:
                return self.create_tables(db, now_ms())
            self.close()
        db = self.open(":memory:")
        db.execute("BEGIN")
        return self.create_tables(db, 0)

    def note_own_write(self) -> None:
        stamp = self.stamp()
        if not self.is_same_file(stamp):
            raise ProgressError(f"the journal {self.path} was replaced just now; try again")
        self.last_stamp = stamp

    def is_same_file(self, stamp: tuple[int, int] | None) -> bool:
        return bool(stamp and self.last_stamp and stamp[0] == self.last_stamp[0])

    def stamp(self) -> tuple[int, int] | None:
        """Return the file's inode and time of change, or None if there is no file."""
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_ctime_ns

    def connect(self) -> sqlite3.Connection:
        # Readers too need `rw`, to roll back what a crashed writer left.
        quoted = "".join(f"%{byte:02X}" for byte in os.fsencode(self.path))
        db = self.connection = self.open(f"file:{quoted}?mode=rw")
        db.executescript("PRAGMA synchronous=EXTRA; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON")
        return db

    def open(self, uri: str) -> sqlite3.Connection:
        db = sqlite3.connect(
            uri, timeout=self.wait, isolation_level=None, uri=True, check_same_thread=False
        )
        db.create_function("casefold", 1, str.casefold)  # SQLite's own lower() knows only ASCII.
        return db

    def is_blank(self, db: sqlite3.Connection) -> bool:
        """Tell a new file from a journal of this format, and refuse anything else."""
        (owner,) = db.execute("PRAGMA application_id").fetchone()
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if (owner, version) == (APPLICATION_ID, FORMAT):
            return False
        if owner == APPLICATION_ID and version > FORMAT:
            raise ProgressError(
                f"the journal {self.path} has format {version}, newer than this program's "
                f"{FORMAT}; upgrade Progress"
            )
        if owner or version or db.execute("SELECT 1 FROM sqlite_master").fetchall():
            raise ProgressError(f"{self.path} is not a Progress journal; move it, or give --home")
        return True

    @staticmethod
    def create_tables(db: sqlite3.Connection, created_ms: int) -> sqlite3.Connection:
        for statement in SCHEMA:
            db.execute(statement)
        db.execute("INSERT INTO journal VALUES (?)", (created_ms,))
        db.execute("INSERT INTO switches VALUES (?, 0, ?)", (EVERYONE, created_ms))
        return db

    def compact(self) -> None:
        """Rewrite the file: `secure_delete` misses the copies left when rows change page."""
        with self.explaining_errors():
            (self.connection or self.connect()).execute("VACUUM")

    def close(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None

    def explain(self, error: Exception) -> str:
        # Before Python 3.11, SQLite's errors differ only in their words.
        cause = str(error.strerror if isinstance(error, OSError) else error)[:60]
        if "locked" in cause:
            return f"the journal {self.path} is busy: another program holds its lock; try again"
        if re.search("is full|I/O|No space|quota", cause):
            return f"cannot write the journal {self.path} ({cause}); free some disk space"
        if isinstance(error, OSError) or re.search("readonly|unable to open", cause):
            return f"cannot use the journal {self.path} ({cause}); check its path and permissions"
        return (
            f"the journal {self.path} is damaged ({cause}); restore it from a backup, "
            "or move it away to start a new one"
        )


class Journal:
    """What Progress stores. Each method is one short transaction, so no caller holds a lock."""

    def __init__(self, home: str, wait: float = LOCK_WAIT) -> None:
        self.home = home
        self.path = os.path.join(home, "progress.sqlite3")
        self.database = Database(self.path, wait)

    def query(self, sql: str, *values: object) -> list[Any]:
        with self.database.transaction() as db:
            return db.execute(sql, values).fetchall()

    def revision(self) -> tuple[object, object]:
        """Return which journal this is, and a value that differs once its content has changed."""
        rows = self.query("SELECT * FROM journal, pragma_data_version")
        inode, changed = self.database.last_stamp or (0, 0)
        return (inode, [row[0] for row in rows]), (changed, rows)

    def check_writable(self) -> None:
        for path in (self.home, self.path):
            if os.path.exists(path) and not os.access(path, os.W_OK):
                raise ProgressError(
                    f"{path} is read-only, so nothing is recorded; mend its permissions"
                )

    # --- Entries

    def report(self, project: Project, agent: str, arguments: Json) -> str:
        """Store a report and return its receipt."""
        kind, text, step = check_report(arguments)
        with self.database.transaction(write=True) as db:
            if self._collecting_since(db, agent) is None:
                raise ProgressError(
                    f"the user has switched Progress off for {agent}, so nothing was recorded. "
                    "Do not retry; go on with the work"
                )
            entry_id = self._append(db, project, agent, now_ms(), kind, text, step)
        return json.dumps({"id": entry_id})

    @staticmethod
    def _append(
        db: sqlite3.Connection,
        project: Project,
        agent: str,
        ms: int,
        kind: str,
        text: str,
        step: str,
    ) -> int | None:
        row = (project.path, ms, kind, text, step or None, agent, project.worktree or None)
        return db.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid

    def entries(
        self, which: Filter, after: int, upto: int, limit: int, oldest: bool = False
    ) -> list[Entry]:
        """Return the newest entries with `after < id <= upto`, or the oldest, in that order."""
        order = "ASC" if oldest else "DESC"
        sql = f"SELECT {ENTRY_COLUMNS} {self._matching(which)} ORDER BY id {order} LIMIT ?"
        rows = self.query(sql, which.project, after, upto, *which.words, limit)
        return [Entry(*row) for row in rows]

    def count(self, which: Filter, after: int, upto: int = MAX_ID) -> int:
        sql = f"SELECT count(*) {self._matching(which)}"
        return int(self.query(sql, which.project, after, upto, *which.words)[0][0])

    @staticmethod
    def _matching(which: Filter) -> str:
        index = "blocked_by_project" if which.blocked else "entries_by_project"
        return (
            f"FROM entries INDEXED BY {index} WHERE project = ? AND id > ? AND id <= ?"
            + " AND kind = 'blocked'" * which.blocked
            + f" AND instr({SEARCHED}, ?)" * len(which.words)
        )

    def still_there(self, ids: Sequence[int]) -> set[int]:
        with self.database.transaction() as db:
            sql = "SELECT 1 FROM entries WHERE id = ?"
            return {entry_id for entry_id in ids if db.execute(sql, (entry_id,)).fetchall()}

    def delete(self, project: str, ids: Iterable[int]) -> None:
        """Delete all of these entries for good, or none."""
        with self.database.transaction(write=os.path.exists(self.path)) as db:
            for entry_id in ids:
                sql = "DELETE FROM entries WHERE id = ? AND project = ?"
                if entry_id > MAX_ID or not db.execute(sql, (entry_id, project)).rowcount:
                    raise ProgressError(
                        f"{project} has no entry {entry_id}, so nothing was deleted; "
                        "`progress list` shows the ids"
                    )
        try:
            self.database.compact()
        except ProgressError as error:
            raise ProgressError(
                f"deleted, but traces may stay until the next delete: {error}"
            ) from None

    # --- Visits

    def summaries(self, project: str | None = None) -> list[Summary]:
        """Return each project that has entries, latest first, or just the one named."""
        # An intent that was filed late has an earlier time than the entries just before it.
        latest = "FROM entries WHERE project = visits.project ORDER BY id DESC LIMIT"
        rows = self.query(
            f"""SELECT CAST(project AS TEXT), seen_id + 0, visited_ms + 0, unread + 0,
                unread_blocked + 0, (SELECT id {latest} 1) AS newest_id,
                (SELECT max(created_ms + 0) FROM (SELECT created_ms {latest} 20)) AS newest_ms
            FROM visits WHERE newest_id AND project {"= ?" if project else "IS NOT ?"}
            ORDER BY newest_ms DESC, newest_id DESC""",
            project,
        )
        return [Summary(row[0], row[1:]) for row in rows]

    def summary(self, project: str) -> Summary:
        return next(iter(self.summaries(project)), Summary(project))

    def end_visit(self, project: str, seen_id: int) -> None:
        """Move the divider up to just above this entry. It never moves back."""
        with self.database.transaction(write=True) as db:
            db.execute(
                """UPDATE visits SET visited_ms = ?, seen_id = max(seen_id, min(?,
                    (SELECT seq FROM sqlite_sequence WHERE name = 'entries'))) WHERE project = ?""",
                (now_ms(), seen_id, project),
            )
            db.execute(
                """UPDATE visits SET (unread, unread_blocked) = (
                    SELECT count(*), total(kind = 'blocked') FROM entries
                    WHERE project = visits.project AND id > seen_id) WHERE project = ?""",
                (project,),
            )

    # --- Switches

    def collecting_since(self, agent: str) -> int | None:
        """Return the time from which this agent's words count, or None while it is off."""
        with self.database.transaction() as db:
            return self._collecting_since(db, agent)

    @staticmethod
    def _collecting_since(db: sqlite3.Connection, agent: str) -> int | None:
        sql = "SELECT max(off), max(since_ms) FROM switches WHERE agent IN (?, ?)"
        off, since_ms = db.execute(sql, (EVERYONE, agent)).fetchone()
        return None if off else since_ms or 0

    def switch(self, agent: str, off: bool) -> None:
        with self.database.transaction(write=True) as db:
            db.execute(
                """INSERT INTO switches VALUES (?, ?, 0) ON CONFLICT(agent) DO UPDATE
                SET off = excluded.off, since_ms = ? WHERE off != excluded.off""",
                (agent, off, now_ms()),
            )

    def start_afresh(self, agent: str) -> None:
        """Rule out what this agent has said until now, and leave its switch as it is."""
        with self.database.transaction(write=True) as db:
            db.execute(
                """INSERT INTO switches VALUES (?, 0, ?)
                ON CONFLICT(agent) DO UPDATE SET since_ms = excluded.since_ms""",
                (agent, now_ms()),
            )

    def switched_off(self) -> set[str]:
        return {agent for (agent,) in self.query("SELECT agent FROM switches WHERE off")}

    def agents(self) -> dict[str, Entry | None]:
        """Return each agent that has a switch or an entry, with its last entry."""
        switched = self.query("SELECT agent FROM switches WHERE agent != ?", EVERYONE)
        # This steps through the index from name to name, where DISTINCT would read all of it.
        rows = self.query(
            f"""WITH RECURSIVE names(name) AS (
                SELECT min(agent) FROM entries UNION ALL
                SELECT (SELECT min(agent) FROM entries WHERE agent > name) FROM names
                WHERE name IS NOT NULL)
            SELECT {ENTRY_COLUMNS} FROM names CROSS JOIN entries
            ON id = (SELECT max(id) FROM entries WHERE agent = name)"""
        )
        last = {entry.agent: entry for entry in (Entry(*row) for row in rows)}
        return {**{harmless(str(agent)): None for (agent,) in switched}, **last}

    # --- Intents

    def recall(self, conversation: str, path: str) -> tuple[Project | None, Bookmark | None]:
        """Return a conversation's project, and how far this transcript has been read."""
        with self.database.transaction() as db:
            sql = "SELECT project, worktree FROM conversations WHERE id = ?"
            project = db.execute(sql, (conversation,)).fetchone()
            sql = "SELECT position, checksum FROM bookmarks WHERE transcript = ?"
            place = db.execute(sql, (path,)).fetchone()
        return project and Project(*project), place and (path, *place)

    def remember(self, conversation: str, project: Project) -> None:
        with self.database.transaction(write=True) as db:
            row = (conversation, project.path, project.worktree)
            db.execute("INSERT OR IGNORE INTO conversations VALUES (?, ?, ?)", row)

    def file(
        self, project: Project, agent: str, intents: Iterable[Intent], place: Bookmark | None = None
    ) -> None:
        """Store each intent that counts and was never filed before, even if deleted since."""
        with self.database.transaction(write=True) as db:
            since_ms = self._collecting_since(db, agent)
            for intent in intents:
                said_ms = intent.said_ms or now_ms()
                if since_ms is None or said_ms < since_ms:
                    continue
                claim = "INSERT OR IGNORE INTO filed VALUES (?)"
                if not intent.key or db.execute(claim, (intent.key,)).rowcount:
                    self._append(db, project, agent, said_ms, "intent", intent.text, intent.step)
            if place:
                db.execute("INSERT OR REPLACE INTO bookmarks VALUES (?, ?, ?)", place)


# === MCP server: the one tool, over stdio, in both eras of the protocol. =========================

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSIONS = ("2026-07-28",)
META = "io.modelcontextprotocol/"
MAX_REQUEST = 2**20
MAX_BATCH = 100
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
UNKNOWN_METHOD = -32601
INVALID_PARAMS = -32602
UNSUPPORTED_VERSION = -32022

# Codex may pass on only the first line, and only 200 characters of it.
INSTRUCTION = (
    "Open each task with `intent: <what> (<step>)` as your reply's first line, before any tool "
    "call. Call the progress tool with done when it is finished, or blocked when you need the "
    "user.\n"
    "The user reads these later, without this conversation. <what> is one short sentence on what "
    "you are starting; <step> names the larger piece of work in a word or two. Write the line as "
    "plain text, once for each task, and not for small talk."
)
TOOL = {
    "name": "progress",
    "description": (
        "Add to the journal that the user reads on coming back. Report done once when the work "
        "you announced is finished, and blocked when you cannot go on without the user. "
        f"Not for routine steps or plans. No secrets. At most {MAX_TEXT} characters of text and "
        f"{MAX_LABEL} of step."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {
            "type": {"type": "string", "enum": ["done", "blocked"]},
            "text": {
                "type": "string",
                "description": "One sentence that stands alone: what now works, or what you "
                "need from the user.",
            },
            "step": {
                "type": "string",
                "description": "The larger piece of work, as in the intent.",
            },
        },
        "required": ["type", "text"],
    },
    # Codex asks for approval without these hints, and Claude hides the tool without this flag.
    "annotations": {"readOnlyHint": False, "destructiveHint": False, "openWorldHint": False},
    "_meta": {"anthropic/alwaysLoad": True},
}
SERVER_INFO = {"name": "progress", "version": __version__}


class RequestError(Exception):
    """A JSON-RPC error."""

    def __init__(self, code: int, message: str, **data: object) -> None:
        self.error = {"code": code, "message": message, **({"data": data} if data else {})}

    def reply(self, request_id: object = None) -> Json:
        address = {"id": request_id} if is_request_id(request_id) else {}
        return {"jsonrpc": "2.0", **address, "error": self.error}


def is_request_id(value: object) -> bool:
    return type(value) in (str, int)


def read_lines(stream: IO[bytes], limit: int) -> Iterator[bytes | None]:
    """Yield each line, and None for one over the limit, which is never held whole."""
    while line := stream.readline(limit + 1):
        if len(line) <= limit or line.endswith(b"\n"):
            yield line
            continue
        yield None
        while line and not line.endswith(b"\n"):
            line = stream.readline(2**16)


def parse_request(line: bytes | None) -> object:
    if line is None:
        raise RequestError(INVALID_REQUEST, "the line is over 1 MiB")
    try:
        message = json.loads(line.decode("utf-8-sig"))
    except RecursionError:
        raise RequestError(INVALID_REQUEST, "the request is nested too deeply") from None
    except ValueError:
        raise RequestError(PARSE_ERROR, "the line is not JSON in UTF-8") from None
    if isinstance(message, list) and not 0 < len(message) <= MAX_BATCH:
        raise RequestError(INVALID_REQUEST, f"a batch holds 1 to {MAX_BATCH} requests")
    return message


def dig(value: object, *keys: str) -> Any:
    """Return what nested JSON objects hold under these keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def write_out(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]


class Server:
    """One client's session. `answer` and `announcements` return what to send; `run` sends it."""

    def __init__(self, home: str, folder: str | None, agent: str | None) -> None:
        self.journal = Journal(home)
        self.switches = Journal(home, wait=1)  # A locked journal must not hold up a handshake.
        self.given_agent = agent
        self.client_name: object = None
        # Who hears of a change, and for which agent. None stands for a handshake's session.
        self.listeners: dict[str | int | None, str] = {}
        self.was_on: dict[str, bool] = {}
        self.changed: set[str] = set()
        self.project: Project | None = None
        self.refusal = ""
        try:
            self.project = find_project(self.project_folder(folder))
        except ProgressError as error:
            self.refusal = f"{error} in this MCP server's arguments. Tell the user; do not retry"

    @staticmethod
    def project_folder(given: str | None) -> str:
        folder = os.path.realpath(start_folder(given))
        if not given and folder in (
            os.path.dirname(folder),
            os.path.realpath(os.path.expanduser("~")),
        ):
            raise ProgressError(
                f"started in {folder}, which is no project; give -C the project's folder"
            )
        return folder

    def run(self) -> NoReturn:
        import threading

        turn = threading.Lock()

        def send(messages: Iterable[object]) -> None:
            write_out(
                "".join(json.dumps(m, separators=(",", ":")) + "\n" for m in messages).encode()
            )

        def answer_requests() -> None:
            with suppress(OSError):
                for line in read_lines(sys.stdin.buffer, MAX_REQUEST):
                    with turn:
                        send(self.answer(line))

        # Signals reach only the main thread, and not while SQLite waits for a lock.
        answering = threading.Thread(target=answer_requests, daemon=True)
        with suppress(KeyboardInterrupt, OSError):
            answering.start()
            answering.join(0.5)
            while answering.is_alive():
                with turn:
                    send(self.announcements())
                answering.join(0.5)
        os._exit(0)  # An orderly exit would wait for stdin.

    def answer(self, line: bytes | None) -> list[object]:
        if line is not None and line.isspace():
            return []
        try:
            message = parse_request(line)
        except RequestError as error:
            return [error.reply()]
        sent = [self.reply_to(m) for m in (message if isinstance(message, list) else [message])]
        replies = [reply for reply in sent if reply and "method" not in reply]
        notifications: list[object] = [reply for reply in sent if reply and "method" in reply]
        return notifications + ([replies] if replies and isinstance(message, list) else [*replies])

    def reply_to(self, message: Any) -> Json | None:
        request_id, method = dig(message, "id"), dig(message, "method")
        try:
            if (
                isinstance(message, dict)
                and method is None
                and message.keys() & {"result", "error"}
            ):
                return None  # A response; answering it could start a loop.
            if dig(message, "jsonrpc") != "2.0" or not isinstance(method, str):
                raise RequestError(INVALID_REQUEST, 'a request needs "jsonrpc": "2.0" and a method')
            if "id" not in message:
                cancelled = dig(message, "params", "requestId")
                if method == "notifications/cancelled" and is_request_id(cancelled):
                    self.listeners.pop(cancelled, None)
                return None
            params = {} if message.get("params") is None else message["params"]
            if not (is_request_id(request_id) and isinstance(params, dict)):
                raise RequestError(
                    INVALID_REQUEST, "id must be a string or an integer, and params an object"
                )
            if dig(params, "_meta", META + "protocolVersion") is None:
                return {
                    "jsonrpc": "2.0",
                    "id": request_id,
                    "result": self.in_session(method, params),
                }
            return self.stateless(request_id, method, params)
        except RequestError as error:
            return error.reply(request_id)

    def in_session(self, method: str, params: Json) -> Json:
        """Return the result of a request in the era of the handshake."""
        if method == "initialize":
            self.client_name = dig(params, "clientInfo", "name")
            agent = self.listeners[None] = agent_name(self.given_agent, self.client_name)
            asked = params.get("protocolVersion")
            version = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
            return {
                "protocolVersion": version,
                "serverInfo": SERVER_INFO,
                **self.introduction(agent),
            }
        if method == "ping":
            return {}
        if method in ("server/discover", "subscriptions/listen"):
            raise RequestError(INVALID_PARAMS, f"{method} needs {META}protocolVersion in _meta")
        return self.tools(method, params, agent_name(self.given_agent, self.client_name))

    def stateless(self, request_id: str | int, method: str, params: Json) -> Json:
        """Return the reply to a request that names its own protocol version."""
        meta = params["_meta"]
        version = meta[META + "protocolVersion"]
        if isinstance(version, str) and version not in STATELESS_VERSIONS:
            raise RequestError(
                UNSUPPORTED_VERSION,
                "unsupported protocol version",
                supported=STATELESS_VERSIONS,
                requested=version,
            )
        if not (
            isinstance(version, str) and isinstance(meta.get(META + "clientCapabilities"), dict)
        ):
            raise RequestError(
                INVALID_PARAMS, f"_meta needs {META}protocolVersion and {META}clientCapabilities"
            )
        agent = agent_name(self.given_agent, dig(meta, META + "clientInfo", "name"))
        if method == "subscriptions/listen":
            return self.listen(request_id, params.get("notifications"), agent)
        if method == "server/discover":
            result = {"supportedVersions": STATELESS_VERSIONS, **self.introduction(agent)}
        else:
            result = self.tools(method, params, agent)
        if method != "tools/call":
            result.update(ttlMs=0, cacheScope="private")
        result.update(resultType="complete", _meta={META + "serverInfo": SERVER_INFO})
        return {"jsonrpc": "2.0", "id": request_id, "result": result}

    def introduction(self, agent: str) -> Json:
        instructions = {"instructions": INSTRUCTION} if self.is_on(agent) else {}
        return {"capabilities": {"tools": {"listChanged": True}}, **instructions}

    def tools(self, method: str, params: Json, agent: str) -> Json:
        if method == "tools/list":
            return {"tools": [TOOL] if self.is_on(agent) else []}
        if method != "tools/call":
            raise RequestError(UNKNOWN_METHOD, f"unknown method {method[:MAX_LABEL]}")
        if params.get("name") != TOOL["name"]:
            raise RequestError(INVALID_PARAMS, "unknown tool; the only one is progress")
        arguments = {} if params.get("arguments") is None else params["arguments"]
        if not isinstance(arguments, dict):
            raise RequestError(INVALID_PARAMS, "arguments must be an object with type and text")
        try:
            if not self.project:
                raise ProgressError(self.refusal)
            text, refused = self.journal.report(self.project, agent, arguments), False
        except ProgressError as error:
            text, refused = f"Not recorded: {harmless(str(error))}.", True
        return {"content": [{"type": "text", "text": text}], "isError": refused}

    def listen(self, stream: str | int, wanted: object, agent: str) -> Json:
        """Open a stream. It has no result while it lasts, only this acknowledgement."""
        if not isinstance(wanted, dict):
            raise RequestError(INVALID_PARAMS, "notifications must be an object")
        granted = {"toolsListChanged": True} if wanted.get("toolsListChanged") is True else {}
        if granted:
            self.listeners[stream] = agent
            self.is_on(agent)
        return self.notification("subscriptions/acknowledged", stream, notifications=granted)

    def is_on(self, agent: str) -> bool:
        """Read the switch, and note a change. An unreadable journal leaves it as it was."""
        with suppress(ProgressError):
            on = self.switches.collecting_since(agent) is not None
            if self.was_on.get(agent, on) != on:
                self.changed.add(agent)
            self.was_on[agent] = on
        return self.was_on.setdefault(agent, True)

    def announcements(self) -> list[Json]:
        for agent in set(self.listeners.values()):
            self.is_on(agent)
        streams = [stream for stream, agent in self.listeners.items() if agent in self.changed]
        self.changed.clear()
        return [self.notification("tools/list_changed", stream) for stream in streams]

    @staticmethod
    def notification(name: str, stream: str | int | None, **params: object) -> Json:
        message: Json = {"jsonrpc": "2.0", "method": f"notifications/{name}"}
        if stream is not None:
            message["params"] = {"_meta": {META + "subscriptionId": stream}, **params}
        return message


# === Markers: finding `intent:` lines in an agent's words. No I/O. ===============================

BULLET = r"[●⏺•◦]\ufe0f?[^\S\r\n]{0,3}"
LIST_ITEM = r"( ?[-+*] |\d[.)] )"
FENCE_LINE = rf"(?: {{0,3}}(?:{BULLET})?|{LIST_ITEM})(`{{3,}}(?![^\r\n]*`)|~{{3,}})([^\r\n]*)"
MARKER_LINE = rf" {{0,3}}(?:{BULLET})?([*_`]{{0,3}})(?i:intent)([*_`]*:[*_`]*)[^\S\r\n]([^\r\n]*)"
FINAL_LABEL = r" \(((?:[^()]|\([^()]*\))+)\)$"
PLACEHOLDER = r"(?:<[^<>]*>|[ .…*_`()])*"


class MarkerParser:
    """Reads one message, or one stream, in pieces that end where a line ends."""

    def __init__(self) -> None:
        self.fence = ""

    def feed(self, lines: str) -> Iterator[tuple[str, str]]:
        """Yield the text and step of each marker."""
        # A pattern that opens with a literal newline is far quicker to search for than `^`.
        lines = "\n" + (re.sub(ESCAPE_SEQUENCE, "", lines) if "\x1b" in lines else lines)
        if "\r" in lines:  # Of a line that was drawn several times, take the last marker.
            lines = re.sub(rf"\n[^\n]*\r(?={MARKER_LINE}|{FENCE_LINE})", "\n", lines)
        for line in re.finditer(rf"\n(?:{FENCE_LINE}|{MARKER_LINE})", lines):
            listed, fence, info, opening, colon, rest = line.groups()
            if fence and not self.fence:
                self.fence = fence
            elif fence and fence.startswith(self.fence) and not (listed or info.strip()):
                self.fence = ""
            elif not (fence or self.fence):
                text = without_emphasis(opening, colon, clean(rest))
                if marker := split_marker(text):
                    yield marker


def without_emphasis(opening: str, colon: str, rest: str) -> str:
    """Return what follows the keyword, or '' where the line only quotes the keyword in prose."""
    closing = opening[::-1].removeprefix(colon.replace(":", ""))
    inside, closed, after = rest.rpartition(closing) if closing else ("", "", rest)
    if not closed:
        return rest
    return inside + after if re.fullmatch(r"\.?( \(.*\))?", after) else ""


def split_marker(text: str) -> tuple[str, str] | None:
    step = ""
    if label := re.search(FINAL_LABEL, text[-MAX_LABEL - 3 :]):
        text, step = text[: -len(label[0])], label[1].strip()
    if re.fullmatch(PLACEHOLDER, text):
        return None
    text = redact(text)
    if len(text) > MAX_TEXT:
        text = text[: MAX_TEXT - 1] + "…"
    return text, "" if re.fullmatch(PLACEHOLDER, step) else redact(step)


# === Settings files: adding our part to a person's file, and taking it out again. ================

QUIETLY = " 2>/dev/null || true"  # A hook's status 2 blocks the tool call or loops the model.


# Python compiles a script at every launch, which for this file takes longer than all the rest.
# This runs it as an import would: from the bytecode that `setup` left, if that matches the file.
LOADER = (
    "import sys, importlib.machinery as m; sys.pycache_prefix, __file__ = sys.argv[1:3]; "
    "del sys.argv[:2]; code = m.SourceFileLoader(__name__, __file__).get_code(__name__); "
    "sys.pycache_prefix = None; exec(code)"
)
PYTHON_OPTIONS = ["-I", "-S", "-B", "-c"]


class Launcher:
    """How an agent starts Progress."""

    def __init__(self, python: str, cache: str, program: str, home: str) -> None:
        self.python = python
        self.cache = cache
        self.program = program
        self.home = home

    def command(self, *words: str) -> list[str]:
        start = [self.python, *PYTHON_OPTIONS, LOADER, self.cache, self.program]
        return [*start, *words, "--home", self.home]

    def serve(self, agent: str) -> list[str]:
        return self.command("serve", "-C", ".", "--agent", agent)

    def hook_line(self, agent: str) -> str:
        import shlex

        return shlex.join(self.command("hook", agent)) + QUIETLY


def launcher_in(command: object) -> Launcher | None:
    """Recognise a command of ours, as a list or as a hook's line, wherever it points."""
    import shlex

    if isinstance(command, str) and command.endswith(QUIETLY):
        with suppress(ValueError):
            command = shlex.split(command.removesuffix(QUIETLY))
    words = list(map(str, command)) if isinstance(command, list) else []
    if len(words) < 11:
        return None
    python, *options, _loader, cache, program, subcommand = words[:9]
    if options != PYTHON_OPTIONS or subcommand not in ("serve", "hook") or words[-2] != "--home":
        return None
    return Launcher(python, cache, program, home=words[-1])


def may_replace_server(command: list[Any], launcher: Launcher | None) -> bool:
    """Say whether the server named `progress` is ours. Wiring refuses to replace another."""
    names = (os.path.basename(str(word)) for word in command)
    program = next((name for name in names if not name.startswith(("python", "-"))), "")
    by_hand = "serve" in command and program in (
        "progress",
        "progress.py",
        os.path.basename(__file__),
    )
    if not command or by_hand or launcher_in(command):
        return True
    if launcher:
        raise ValueError("another MCP server there is named progress")
    return False


class SettingsFile:
    """A file that holds some of an agent's wiring. This base class is a file all our own."""

    SIGNATURE = "Written by `progress setup`; `progress setup --remove` takes it away."
    WHOLE_FILE = "/"  # In `kept`, beside paths such as `permissions/allow`.

    def __init__(
        self, path: str, holds: str, content: Callable[[Launcher], str] | None = None
    ) -> None:
        self.path = path
        self.holds = holds
        self.content = content
        self.kept: set[str] = set()  # What was there, and empty, before the wiring went into it.

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, RecursionError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise ProgressError(
                f"cannot use {short_path(self.path)} ({cause}); mend it and run setup again"
            ) from None

    def read(self) -> str:
        with suppress(FileNotFoundError), open(self.path, encoding="utf-8", newline="") as file:
            return file.read()
        return ""

    def launchers(self) -> list[Launcher]:
        with self.explaining_errors():
            return list(filter(None, map(launcher_in, self.commands(self.read()))))

    def commands(self, text: str) -> list[object]:
        return [json.loads(found) for found in re.findall(r"(?m)^const \w+ = (\[.*\]);$", text)]

    def edit(self, text: str, launcher: Launcher | None) -> str:
        """Return the text wired to this launcher, or unwired if there is none."""
        if text.strip() and self.SIGNATURE not in text:
            if launcher:
                raise ValueError("it is not the file that Progress writes")
            return text
        return self.content(launcher) if launcher and self.content else ""

    def would_change(self, launcher: Launcher | None) -> bool:
        with self.explaining_errors():
            text = self.read()
            return self.edit(text, launcher) != text

    def change(self, launcher: Launcher | None) -> None:
        with self.explaining_errors():
            old = self.read()
            new = self.edit(old, launcher)
            if os.path.exists(self.path) and is_blank(old):
                self.kept.add(self.WHOLE_FILE)
            if is_blank(new) and self.WHOLE_FILE not in self.kept and not os.path.islink(self.path):
                os.remove(self.path)
            else:
                write_atomically(self.path, new.encode(errors="backslashreplace"))


def is_blank(text: str) -> bool:
    return text.strip() in ("", "{}")


def write_atomically(path: str, data: bytes) -> None:
    """Replace the file that the path leads to, keeping its mode. A new one is private."""
    path = os.path.realpath(path)
    make_folder(os.path.dirname(path))
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(path):
            os.chmod(draft, os.stat(path).st_mode)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)


class JsonFile(SettingsFile):
    """A JSON file of settings. Each of its `parts` wires or unwires one thing in `data`."""

    def __init__(
        self, path: str, holds: str, *parts: Callable[[JsonFile, Launcher | None], None]
    ) -> None:
        super().__init__(path, holds)
        self.parts = parts
        self.data: Json = {}
        self.touched: set[tuple[str, ...]] = set()

    @staticmethod
    def parse(text: str) -> Json:
        data = json.loads(text.lstrip("\ufeff").strip() or "{}")
        if not isinstance(data, dict):
            raise ValueError("it is not a JSON object")
        return data

    def commands(self, text: str) -> list[object]:
        data = self.parse(text)
        hooks = [dig(hook, "command") for _, _, _, hook in each_hook(data)]
        return [*hooks, server_command(dig(data, "mcpServers", "progress"))]

    def at(self, *keys: str, kind: type = dict) -> Any:
        """Return the object or list under these keys, making it if need be."""
        node: Any = self.data
        for depth, key in enumerate(keys, 1):
            wanted = kind if depth == len(keys) else dict
            node = node.setdefault(key, wanted())
            if not isinstance(node, wanted):
                raise ValueError(f"{key} should be {'a list' if wanted is list else 'an object'}")
            self.touched.add(keys[:depth])
        return node

    def edit(self, text: str, launcher: Launcher | None) -> str:
        before, self.data = self.parse(text), self.parse(text)
        for part in self.parts:
            part(self, launcher)
        for keys in sorted(self.touched, key=len, reverse=True):
            if dig(before, *keys) in ([], {}):
                self.kept.add("/".join(keys))
            needless = "/".join(keys) not in self.kept or dig(before, *keys) is None
            if dig(self.data, *keys) in ([], {}) and needless:
                del dig(self.data, *keys[:-1])[keys[-1]]
        if self.data == before:
            return text
        indent = re.search(r"\n([ \t]+)\S", text)
        new = json.dumps(self.data, indent=indent[1] if indent else 2, ensure_ascii=False)
        new += "\n" * (text.endswith("\n") or not text)
        return new.replace("\n", "\r\n") if "\r\n" in text else new


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def server_command(server: object) -> list[Any]:
    return [dig(server, "command"), *as_list(dig(server, "args"))] if server else []


def each_hook(data: Json) -> Iterator[tuple[str, tuple[int, int], Json, Any]]:
    """Yield the event, the position, the group and the entry of every hook in a hooks file."""
    for event in data["hooks"] if isinstance(data.get("hooks"), dict) else ():
        for group_number, group in enumerate(as_list(data["hooks"][event])):
            for number, hook in enumerate(as_list(dig(group, "hooks"))):
                yield event, (group_number, number), group, hook


# A string, a comment, a bare key or value, or one sign. Spaces lie between tokens.
TOML_TOKEN = r'''(?x)[ \t\ufeff]*(
      """(?:[^"\\]|\\[\s\S]|""?(?!"))*"{3,5} | \'\'\'(?:[^']|''?(?!'))*'{3,5}
    | "(?!"")(?:[^"\\\n]|\\.)*" | '(?!'')[^'\n]*' | \#[^\r\n]*
    | (?:\d{4}-\d\d-\d\d\ (?=\d))?[\w+:-]+ | \r?\n | \Z | .
)'''
TOML_KEY = r"[sw](?:\.[sw])*"
TOML_SCALAR = r"(?:true|false|[+-]?(?:inf|nan|\d[\w+: -]*))"


class Statement:
    """A TOML header, assignment, comment or blank line, with the line break before it."""

    def __init__(self, source: str, table: tuple[str, ...], tokens: Sequence[str] = ()) -> None:
        self.source = source
        self.comment = ""
        self.is_header = bool(tokens) and tokens[0] == "["
        cut = tokens.index("=") if "=" in tokens else len(tokens)
        names = tuple(toml_string(token) for token in tokens[:cut] if token not in "[].")
        self.table = names if self.is_header else table
        self.key = names if self.is_header or not tokens else table + names
        self.values = [toml_string(token) for token in tokens[cut + 1 :] if token not in "[]{},.="]


def toml_string(token: str) -> str:
    with suppress(ValueError):
        return str(json.loads(token, strict=False)) if token[0] == '"' else token.strip("'")
    return token.strip('"')


def toml_letter(token: str) -> str:
    """Return `s` for a string, `v` for another scalar, `w` for another word, or else the sign."""
    if token[0] in "\"'" and len(token) > 1:
        return "s"
    if re.fullmatch(TOML_SCALAR, token):
        return "v"
    return "w" if re.match(r"[\w-]", token) else token


def is_toml_statement(tokens: Sequence[str]) -> bool:
    """Accept nothing, a header, or what reduces to one `k`ey with its `=` and one `V`alue."""
    shape = "".join(map(toml_letter, tokens))
    if re.fullmatch(rf"|\[{TOML_KEY}\]|\[\[{TOML_KEY}\]\]", shape.replace("v", "w")):
        return True
    shape = re.sub(r"(?<![^{,])[swv](?:\.[swv])*=", "k", shape)
    shape, nested = re.sub(r"s|v(?:\.v)?", "V", shape), 1
    while nested:
        shape, nested = re.subn(r"\[(?:V,)*V?\]|\{(?:kV,)*(?:kV)?\}", "V", shape)
    return shape == "kV"


def read_toml(text: str) -> list[Statement]:
    """Split TOML into statements that join up to the same text. Python 3.9 has no `tomllib`."""
    statements = [Statement("", ())]
    tokens: list[str] = []
    start = end = depth = 0
    defined: set[tuple[str, ...]] = set()
    for match in re.finditer(TOML_TOKEN, text):
        token = match[1]
        if token.strip("\r\n") and token[0] != "#":
            tokens.append(token)
            end = match.end()
            depth += (token in "[{") - (token in "]}")
        elif not token or (token[-1] == "\n" and depth <= 0):
            statement = Statement(text[start : match.start(1)], statements[-1].table, tokens)
            if tokens[:2] == ["[", "["]:  # Each item of a list of tables has its keys anew.
                defined = {key for key in defined if key[: len(statement.key)] != statement.key}
            if depth or not is_toml_statement(tokens) or (tokens and statement.key in defined):
                line = text.count("\n", 0, start + 2) + 1
                raise ValueError(f"line {line} is not valid TOML")
            statement.comment = text[max(start, end) : match.start(1)]
            statements.append(statement)
            defined.add(statement.key)
            tokens, start = [], match.start(1)
            if not token:
                break
    return statements[1:]


class CodexConfig(SettingsFile):
    """The server's table in Codex's `config.toml`. Every other byte stays as it is."""

    TABLE = ("mcp_servers", "progress")

    def values(self) -> TomlValues:
        with self.explaining_errors():
            return {statement.key: statement.values for statement in read_toml(self.read())}

    def commands(self, text: str) -> list[object]:
        return [self.server_in(read_toml(text))]

    def server_in(self, statements: Sequence[Statement]) -> list[str]:
        values = {s.key[2:]: s.values for s in statements if s.key[:2] == self.TABLE}
        return [word for key in ("command", "args", "url") for word in values.get((key,), ())]

    def edit(self, text: str, launcher: Launcher | None) -> str:
        statements = read_toml(text)
        if not may_replace_server(self.server_in(statements), launcher):
            return text
        if launcher:
            self.wire(statements, launcher.serve("codex"), "\r\n" if "\r\n" in text else "\n")
        else:
            for gap, statement in zip([Statement("", ()), *statements], statements):
                if statement.table[:2] == self.TABLE and statement.key:
                    statement.source = ""
                    if statement.is_header and gap.source.isspace():
                        gap.source = ""
        new = "".join(statement.source for statement in statements)
        return new if text else new.lstrip() + "\n" * bool(new)

    def wire(self, statements: list[Statement], command: list[str], newline: str) -> None:
        for s in statements:
            if (
                s.key
                and s.key[:2] == self.TABLE[: len(s.key)]
                and len(s.table) < 2
                and not s.is_header
            ):
                raise ValueError("write its MCP servers as [mcp_servers.NAME] tables, not inline")
        header = next((s for s in statements if s.is_header and s.key == self.TABLE), None)
        if not header:
            gap = newline * bool("".join(s.source for s in statements).strip())
            header = Statement(gap + newline + "[mcp_servers.progress]", self.TABLE)
            statements.insert(len(statements) - (statements[-1].source == newline), header)
        # Without the last line, Codex hides the tool's description behind a search.
        wanted = {"command": command[0], "args": command[1:], "omit_tools_from": ["deferred"]}
        for key, value in wanted.items():
            old = next((s for s in statements if s.key == (*self.TABLE, key)), None)
            line = f"{newline}{key} = {json.dumps(value, ensure_ascii=False)}".replace(
                "\x7f", r"\u007f"
            )
            if not old:
                header.source += line
            elif old.values != (as_list(value) or [value]):
                old.source = line + old.comment


# === Agents: all that differs between them. A fifth needs a class here, and nothing else. ========

CLAUDE_TOOL = "mcp__progress__progress"


class Agent:
    """An agent that `setup` can wire. Its name is also its command."""

    name = ""
    clue = b""  # Every transcript line that holds the agent's own words holds this.
    hooks: tuple[tuple[str, str | None, Json], ...] = ()  # Event, matcher, and further keys.

    def folder(self) -> str:
        raise NotImplementedError

    def files(self) -> list[SettingsFile]:
        """Return the files of its wiring, the one with the hooks first."""
        raise NotImplementedError

    def said(self, record: object) -> tuple[object, object] | None:
        """Return the id and the text of a transcript's record, if it is the agent's own words."""
        raise NotImplementedError

    def start_folder(self, payload: Json) -> str:
        return str(payload.get("cwd") or ".")

    def wait_for_transcript(self, payload: Json, path: str) -> None:
        """Return once what was said before this event is in the file."""

    def obstacles(self) -> list[str]:
        """Return what keeps complete wiring from working, each with its cure."""
        return []

    def path(self, *names: str) -> str:
        return os.path.join(self.folder(), *names)

    def wire_server(self, file: JsonFile, launcher: Launcher | None) -> None:
        servers = file.at("mcpServers")
        if not may_replace_server(server_command(servers.get("progress")), launcher):
            return
        if launcher:
            command, *args = launcher.serve(self.name)
            file.at("mcpServers", "progress").update(command=command, args=args)
        else:
            servers.pop("progress", None)

    def wire_hooks(self, file: JsonFile, launcher: Launcher | None) -> None:
        """Update our hooks where they stand, drop those not wanted, and append the rest."""
        line = {"type": "command", "command": launcher.hook_line(self.name)} if launcher else {}
        wanted = {(event, matcher): {**line, **more} for event, matcher, more in self.hooks if line}
        for event, position, group, hook in reversed(list(each_hook(file.data))):
            if not launcher_in(dig(hook, "command")):
                continue
            if entry := wanted.pop((event, str(group.get("matcher") or "") or None), None):
                hook.update(entry)
                continue
            del group["hooks"][position[1]]
            groups = file.at("hooks", event, kind=list)
            if not group["hooks"] and self.may_shift(event, range(position[0] + 1, len(groups))):
                del groups[position[0]]
        for (event, matcher), entry in wanted.items():
            matching = {"matcher": matcher} if matcher else {}
            file.at("hooks", event, kind=list).append({**matching, "hooks": [entry]})

    def may_shift(self, event: str, group_numbers: range) -> bool:
        """Say whether these groups of hooks may move up a place."""
        return True


def text_blocks(content: object, kind: str) -> str:
    return "\n".join(str(b.get("text")) for b in as_list(content) if dig(b, "type") == kind)


class ClaudeState(JsonFile):
    """`.claude.json`, which running agents rewrite too, each holding a folder as the lock."""

    def change(self, launcher: Launcher | None) -> None:
        lock = self.path + ".lock"
        with self.explaining_errors():
            make_folder(os.path.dirname(lock))
            for _ in range(200):  # Claude too takes a lock of ten seconds as abandoned.
                with suppress(FileExistsError):
                    os.mkdir(lock)
                    break
                time.sleep(0.05)
        try:
            super().change(launcher)
        finally:
            with suppress(OSError):
                os.rmdir(lock)


class Claude(Agent):
    name = "claude"
    clue = b'"assistant"'
    hooks = (
        ("SessionStart", None, {}),  # Gives the instruction, after a compaction too.
        ("PreToolUse", None, {"async": True}),  # Leaves a trail while the agent works.
        ("PreToolUse", CLAUDE_TOOL, {}),  # Files the intent before its report.
        ("Stop", None, {}),
    )

    def folder(self) -> str:
        return folder_from("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")

    def files(self) -> list[SettingsFile]:
        state = os.path.join(
            folder_from("CLAUDE_CONFIG_DIR") or os.path.expanduser("~"), ".claude.json"
        )
        return [
            JsonFile(
                self.path("settings.json"), "hooks and approval", self.wire_hooks, self.approve
            ),
            ClaudeState(state, "server", self.wire_server),
        ]

    @staticmethod
    def approve(file: JsonFile, launcher: Launcher | None) -> None:
        allowed = file.at("permissions", "allow", kind=list)
        if not launcher:
            allowed[:] = [rule for rule in allowed if rule != CLAUDE_TOOL]
        elif CLAUDE_TOOL not in allowed:
            allowed.append(CLAUDE_TOOL)

    def obstacles(self) -> list[str]:
        file, found = self.files()[0], []
        settings = JsonFile.parse(file.read())
        if settings.get("disableAllHooks"):
            found.append(f"hooks are off; take disableAllHooks out of {short_path(file.path)}")
        for rule in as_list(dig(settings, "permissions", "deny")):
            if rule in (CLAUDE_TOOL, "mcp__progress", "mcp__progress__*", "mcp__*"):
                found.append(f"the tool is denied; take {rule} out of {short_path(file.path)}")
        return found

    def said(self, record: object) -> tuple[object, object] | None:
        if dig(record, "type") != "assistant":
            return None
        return dig(record, "uuid"), text_blocks(dig(record, "message", "content"), "text")

    def start_folder(self, payload: Json) -> str:
        return folder_from("CLAUDE_PROJECT_DIR") or super().start_folder(payload)  # cwd follows cd.

    def wait_for_transcript(self, payload: Json, path: str) -> None:
        deadline = time.monotonic() + 1
        # A subagent's call never reaches the parent's transcript.
        while not payload.get("agent_id") and time.monotonic() < deadline:
            with open(path, "rb") as file:
                start = file.seek(max(0, os.path.getsize(path) - 2**18))
                if self.has_caught_up(payload, file.read(), whole=not start):
                    return
            time.sleep(0.01)

    def has_caught_up(self, payload: Json, tail: bytes, whole: bool) -> bool:
        call, last_words = payload.get("tool_use_id"), payload.get("last_assistant_message")
        if json.dumps(call).encode() in tail if call else not last_words:
            return True
        foreign = whole and bool(tail)  # Cursor and VS Code run these hooks too.
        for record in map(parse_record, reversed(tail.splitlines())):
            if dig(record, "type") in ("user", "assistant"):
                _, words = self.said(record) or (None, "")
                return (
                    not call
                    and bool(words)
                    and str(last_words).strip().endswith(str(words).strip())
                )
            foreign = foreign and not dig(record, "sessionId")
        return foreign


def parse_record(line: bytes) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(line.decode("utf-8-sig", "replace"))
    return None


class Codex(Agent):
    name = "codex"
    clue = b'"AgentMessage"'
    hooks = Claude.hooks

    def folder(self) -> str:
        return folder_from("CODEX_HOME") or os.path.expanduser("~/.codex")

    def files(self) -> list[SettingsFile]:
        return [JsonFile(self.path("hooks.json"), "hooks", self.wire_hooks), self.config()]

    def config(self) -> CodexConfig:
        return CodexConfig(self.path("config.toml"), "server")

    def said(self, record: object) -> tuple[object, object] | None:
        item = dig(record, "payload", "item")
        kinds = dig(record, "type"), dig(record, "payload", "type"), dig(item, "type")
        if kinds != ("event_msg", "item_completed", "AgentMessage"):
            return None
        # The id is the model provider's, and need not be unique.
        return (item.get("id"), dig(record, "timestamp")), text_blocks(item.get("content"), "Text")

    def trust(self, settings: TomlValues, event: str) -> TomlValues:
        """Return what Codex keeps on this event's hooks, by group, number and key."""
        ours = [os.path.realpath(self.path("hooks.json")), self.label(event)]
        found = {}
        for key, values in settings.items():
            if key[:2] == ("hooks", "state") and len(key) == 4:
                path, *place = key[2].rsplit(":", 3)
                if [os.path.realpath(path), *place[:1]] == ours:
                    found[(*place[1:], key[3])] = values
        return found

    @staticmethod
    def label(event: str) -> str:
        return re.sub(r"\B(?=[A-Z])", "_", event).lower()

    def may_shift(self, event: str, group_numbers: range) -> bool:
        """Trust goes by position, so a trusted hook of the person's needs an empty group above."""
        trusted = {place[0] for place in self.trust(self.config().values(), event)}
        return trusted.isdisjoint(map(str, group_numbers))

    def obstacles(self) -> list[str]:
        import hashlib

        config = self.config()
        settings = config.values()
        if settings.get((*config.TABLE, "enabled")) == ["false"]:
            return [
                f"the server is disabled; take `enabled = false` out of {short_path(config.path)}"
            ]
        for event, (group_number, number), group, hook in each_hook(
            JsonFile.parse(self.files()[0].read())
        ):
            if not launcher_in(dig(hook, "command")):
                continue
            entry = {
                **group,
                "event_name": self.label(event),
                "hooks": [{"async": False, "timeout": 600, **hook}],
            }
            canonical = json.dumps(entry, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
            digest = "sha256:" + hashlib.sha256(canonical.encode(errors="replace")).hexdigest()
            trust, place = self.trust(settings, event), (str(group_number), str(number))
            if trust.get((*place, "trusted_hash")) != [digest]:
                return ["Codex does not trust the hooks yet; open `codex` and trust them"]
            if trust.get((*place, "enabled")) == ["false"]:
                return ["a hook is disabled in Codex; enable it there, under /hooks"]
        return []


class Gemini(Agent):
    name = "gemini"
    clue = b'"gemini"'
    # Without a name, its screen shows the whole command. It keeps the server's instructions.
    hooks = (("BeforeTool", None, {"name": "progress"}), ("AfterAgent", None, {"name": "progress"}))
    POLICY = f"""# {SettingsFile.SIGNATURE}
[[rule]]
mcpName = "progress"
toolName = "progress"
decision = "allow"
priority = 100
"""

    def folder(self) -> str:
        return os.path.join(folder_from("GEMINI_CLI_HOME") or os.path.expanduser("~"), ".gemini")

    def files(self) -> list[SettingsFile]:
        extension = self.path("extensions", "progress")
        return [
            JsonFile(os.path.join(extension, "hooks", "hooks.json"), "hooks", self.wire_hooks),
            JsonFile(
                os.path.join(extension, "gemini-extension.json"), "server", self.wire_extension
            ),
            SettingsFile(self.path("policies", "progress.toml"), "approval", lambda _: self.POLICY),
        ]

    def wire_extension(self, file: JsonFile, launcher: Launcher | None) -> None:
        ours = launcher_in(server_command(dig(file.data, "mcpServers", "progress")))
        if launcher and file.data and not ours:
            raise ValueError("another extension is named progress")
        if launcher:
            file.data.update(name="progress", version="1.0.0")
            self.wire_server(file, launcher)
        elif ours:
            file.data.clear()

    def said(self, record: object) -> tuple[object, object] | None:
        # After /compress, old replies come again under new ids, with a list as their content.
        own = dig(record, "type") == "gemini" and isinstance(dig(record, "content"), str)
        return (dig(record, "id"), dig(record, "content")) if own else None


class Opencode(Agent):
    """It has no transcript, so its plugin puts the records in the hook's payload."""

    name = "opencode"
    PLUGIN = """
export const Progress = async ({ directory }) => {
  const conversation = `${process.pid}-${Date.now()}-${directory}`;
  const summaries = new Set(), calls = new Set(), unfinished = new Map();
  let records = [];
  const file = () => {
    const started = Date.now();
    const input = JSON.stringify({ session_id: conversation, cwd: directory, records });
    spawnSync(HOOK[0], HOOK.slice(1), { input, cwd: "/", timeout: 10000 });
    // A hook that took two seconds met a locked journal: the next one gets these again.
    if (Date.now() - started < 2000) records = [];
  };
  // A throw in a hook would kill the turn.
  const safely = (hook) => async (...values) => { try { await hook(...values); } catch {} };
  await safely(file)(); // Settles the project while the folder is still there.
  return {
    config: safely((config) => {
      (config.mcp ??= {}).progress ??= { type: "local", command: SERVE };
      const rules = (config.permission ??= {});
      if (typeof rules === "object" && !Object.keys(rules).some((r) => r.startsWith("progress")))
        rules.progress_progress = "allow";
    }),
    event: safely(({ event: { type, properties: { info, part } } }) => {
      if (type === "session.idle" && records.length) file();
      if (type === "message.updated" && info.summary === true) summaries.add(info.id);
      if (type !== "message.part.updated") return;
      if (part.tool === "progress_progress") calls.add(part.callID);
      if (part.type === "text" && part.time && !part.time.end)
        unfinished.set(part.id, part.sessionID);
      else unfinished.delete(part.id);
    }),
    "experimental.text.complete": safely(({ messageID, partID }, { text }) => {
      if (summaries.has(messageID) || !/intent[*_`]*:/i.test(text)) return;
      records.push({ id: partID, timestamp: new Date().toISOString(), text });
      file();
    }),
    // A tool starts before the text in front of it is complete: hold the report for its intent.
    "tool.execute.before": safely(async ({ tool, sessionID, callID }) => {
      if (tool !== "progress_progress") return;
      const ready = () => calls.has(callID) && ![...unfinished.values()].includes(sessionID);
      for (let waited = 0; waited < 2000 && !ready(); waited += 10)
        await new Promise((resume) => setTimeout(resume, 10));
      if (records.length) file();
    }),
  };
};
"""

    def folder(self) -> str:
        return os.path.join(config_folder(), "opencode")

    def files(self) -> list[SettingsFile]:
        return [
            SettingsFile(
                self.path("plugins", "progress.js"), "server, hooks and approval", self.plugin
            )
        ]

    def plugin(self, launcher: Launcher) -> str:
        return (
            f'// {SettingsFile.SIGNATURE}\nimport {{ spawnSync }} from "node:child_process";\n\n'
            f"const SERVE = {json.dumps(launcher.serve(self.name))};\n"
            f"const HOOK = {json.dumps(launcher.command('hook', self.name))};\n{self.PLUGIN}"
        )

    def said(self, record: object) -> tuple[object, object] | None:
        return dig(record, "id"), dig(record, "text")


AGENTS = {agent.name: agent for agent in (Claude(), Codex(), Gemini(), Opencode())}


# === Intents: filing markers, from a transcript or from a pipe. ==================================

HOOK_WAIT = 2.0
MAX_RECORD = 2**21  # No model says this much at once; a longer line is a tool's output.


def intents_in(agent: Agent, record: object, since_ms: int) -> Iterator[Intent]:
    said = agent.said(record)
    if not said:
        return
    try:
        moment = datetime.fromisoformat(str(dig(record, "timestamp")).replace("Z", "+00:00"))
    except ValueError:
        return  # It may be from a time when collection was off.
    said_ms = round(moment.timestamp() * 1000)
    if said_ms >= since_ms:
        for number, (text, step) in enumerate(MarkerParser().feed(str(said[1]))):
            key = json.dumps([agent.name, said[0] or said_ms, number])
            yield Intent(text, step, said_ms, key)


def read_transcript(
    agent: Agent, path: str, bookmark: Bookmark | None, since_ms: int
) -> Iterator[tuple[list[Intent], Bookmark]]:
    """Go on from the bookmark, and yield batches of intents, each with the place after it."""
    from binascii import crc32

    with open(path, "rb", buffering=2**16) as file:

        def mark(position: int) -> Bookmark:
            start = file.seek(max(0, position - 256))
            return path, position, crc32(file.read(position - start))

        # A file that was rewritten is read again. No marker is filed twice, whatever is read.
        start = file.seek(bookmark[1] if bookmark and mark(bookmark[1]) == bookmark else 0)
        intents: list[Intent] = []
        for line in read_lines(file, MAX_RECORD):
            if line and agent.clue in line and b"intent" in line.lower():
                intents += intents_in(agent, parse_record(line), since_ms)
            if line and not line.endswith(b"\n"):  # It is still being written.
                position = file.tell() - len(line)
                break
            if len(intents) >= 1000:
                yield intents, mark(file.tell())
                intents = []
        else:
            position = file.tell()
        if intents or position - start > 2**16:  # To read a little again costs less than a write.
            yield intents, mark(position)


def handle_hook(agent: Agent, journal: Journal, payload: object) -> None:
    if not isinstance(payload, dict):
        raise ProgressError("its input was not a JSON object")
    since_ms = journal.collecting_since(agent.name)
    if since_ms is not None and payload.get("hook_event_name") == "SessionStart":
        context = {"hookEventName": "SessionStart", "additionalContext": INSTRUCTION}
        print(json.dumps({"hookSpecificOutput": context}), flush=True)
    path = str(payload.get("transcript_path") or "")
    conversation = json.dumps([agent.name, payload.get("session_id") or path])
    project, bookmark = journal.recall(conversation, path)
    if not project:
        project = find_project(agent.start_folder(payload))
        journal.remember(conversation, project)
    if since_ms is None:
        return
    if not agent.clue:
        records = as_list(payload.get("records"))
        if intents := [intent for r in records for intent in intents_in(agent, r, since_ms)]:
            journal.file(project, agent.name, intents)
    elif os.path.isfile(path):
        agent.wait_for_transcript(payload, path)
        for intents, place in read_transcript(agent, path, bookmark, since_ms):
            journal.file(project, agent.name, intents, place)


def failure_path(home: str, agent: str) -> str:
    return os.path.join(home, f"{agent}-hook-failure.txt")


def hook_failure(home: str, agent: str) -> list[str]:
    return read_bytes(failure_path(home, agent)).decode(errors="replace").splitlines()


def forget_failure(home: str, agent: str) -> None:
    with suppress(OSError):
        os.remove(failure_path(home, agent))


@contextmanager
def noting_failure(home: str, agent: str) -> Iterator[None]:
    """Keep a hook's failure from the agent, and for `status`, until a later hook succeeds."""
    try:
        yield
    except Exception as error:
        # The words of any other error might quote the agent's.
        known = isinstance(error, (ProgressError, OSError))
        cause = str(error) if known else f"{type(error).__name__} in Progress; upgrade it"
        with suppress(OSError):
            line = f"a hook failed at {full_time(now_ms())}: {harmless(cause)}\n"
            write_atomically(failure_path(home, agent), line.encode())
    else:
        forget_failure(home, agent)


def whole_lines(chunks: Iterable[bytes]) -> Iterator[str]:
    """Regroup a stream into pieces that end with a line. An endless line keeps its two ends."""
    pending = b""
    for chunk in chunks:
        lines, newline, pending = (pending + chunk).rpartition(b"\n")
        if newline:
            yield lines.decode(errors="replace")
        if len(pending) > 2**16:
            pending = pending[: 2**15] + b" " + pending[-(2**15) :]
    yield pending.decode(errors="replace")


def watch(journal: Journal, project: Project, agent: str) -> None:
    """Copy stdin to stdout, and file its markers on a thread, so that no lock holds it up."""
    import queue
    import threading

    batches: queue.Queue[list[Intent] | None] = queue.Queue(maxsize=1000)
    failures: list[ProgressError] = []

    def file_batches() -> None:
        for intents in iter(batches.get, None):
            try:
                journal.file(project, agent, intents)
            except ProgressError as error:
                failures[:] = [error]

    def copy() -> Iterator[bytes]:
        while chunk := os.read(0, 2**16):
            write_out(chunk)
            yield chunk

    filer, parser = threading.Thread(target=file_batches, daemon=True), MarkerParser()
    filer.start()
    try:
        for lines in whole_lines(copy()):
            if intents := [Intent(text, step) for text, step in parser.feed(lines)]:
                batches.put(intents)
    finally:
        batches.put(None)
        filer.join()
    if failures:
        raise ProgressError(f"some intents were not recorded: {failures[0]}")


# === Setup: wiring an agent, and checking that wiring. ===========================================


def this_launcher(home: str) -> Launcher:
    """Name the installation's own Python, which outlives a virtual environment or a shim."""
    plain = os.path.join(sys.base_prefix, "bin", "python3")
    exact = f"{plain}.{sys.version_info.minor}"
    if not os.path.exists(exact):
        python = os.path.realpath(sys.executable)
    else:  # The plain name outlives an upgrade too, but it may be another version.
        python = plain if os.path.exists(plain) and os.path.samefile(plain, exact) else exact
    cache = os.path.join(
        folder_from("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "progress-bytecode"
    )
    return Launcher(python, cache, os.path.abspath(__file__), home)


def update_bytecode(launcher: Launcher) -> None:
    """Keep this file compiled while an agent is wired. Without that, a launch is only slower."""
    import marshal
    import shutil
    from importlib.util import MAGIC_NUMBER, cache_from_source, source_hash

    if not any(read_wiring(agent)[0] for agent in AGENTS.values()):
        shutil.rmtree(launcher.cache, ignore_errors=True)
        remove_empty_folders(os.path.dirname(launcher.cache), below=os.path.expanduser("~"))
        return
    usual_prefix, sys.pycache_prefix = sys.pycache_prefix, launcher.cache
    path, sys.pycache_prefix = cache_from_source(launcher.program, optimization=""), usual_prefix
    # Unlike py_compile, this syncs what it writes: a torn file would stop every launch.
    with suppress(OSError):
        source = read_bytes(launcher.program)
        header = MAGIC_NUMBER + b"\3\0\0\0" + source_hash(source)  # Checked by hash: PEP 552.
        if source and not read_bytes(path).startswith(header):
            code = compile(source, launcher.program, "exec", dont_inherit=True)
            write_atomically(path, header + marshal.dumps(code))


def is_installed(agent: Agent) -> bool:
    on_path = (os.path.join(folder, agent.name) for folder in os.get_exec_path())
    return any(map(os.path.isfile, on_path)) or os.path.isdir(agent.folder())


def set_up(
    agent: Agent, journal: Journal, launcher: Launcher | None, dry_run: bool
) -> list[SettingsFile]:
    """Wire an agent, or unwire it, and return the files that change. A bad one stops them all."""
    for path in vars(launcher).values() if launcher else ():
        if path != storable(path):
            raise ProgressError(f"{storable(path)} is not UTF-8, as settings must be; rename it")
    files = agent.files()
    changing = [file for file in files if file.would_change(launcher)]
    if dry_run:
        return changing
    hooked = any(found.home == journal.home for found in files[0].launchers())
    if launcher and not (hooked and os.path.exists(journal.path)):
        journal.start_afresh(agent.name)
    # Removal takes away the lists, objects and files that it empties, but for those noted here.
    notes = JsonFile(os.path.join(journal.home, "found-empty.json"), "")
    with notes.explaining_errors():
        found_empty = notes.parse(notes.read())
        for file in changing:
            file.kept.update(as_list(found_empty.pop(file.path, None)))
            file.change(launcher)
            if launcher and file.kept:
                found_empty[file.path] = sorted(file.kept)
            if found_empty:
                write_atomically(notes.path, json.dumps(found_empty).encode())
            elif os.path.exists(notes.path):
                os.remove(notes.path)
            remove_empty_folders(os.path.dirname(file.path), below=agent.folder())
    if changing:
        forget_failure(journal.home, agent.name)
    return changing


def remove_empty_folders(folder: str, below: str) -> None:
    with suppress(OSError):
        while folder.startswith(below + os.sep):
            os.rmdir(folder)
            folder = os.path.dirname(folder)


def snippet(launcher: Launcher) -> str:
    args = [
        "-I",
        "-S",
        launcher.program,
        "serve",
        "-C",
        "${workspaceFolder}",
        "--home",
        launcher.home,
    ]
    return json.dumps(
        {"mcpServers": {"progress": {"command": launcher.python, "args": args}}}, indent=2
    )


def read_wiring(agent: Agent) -> tuple[list[Launcher], list[str]]:
    """Return the commands of ours in an agent's files, and why any file cannot be read."""
    launchers, problems = [], []
    for file in agent.files():
        try:
            launchers += file.launchers()
        except ProgressError as error:
            problems.append(str(error))
    return launchers, problems


def check_wiring(agent: Agent, home: str) -> tuple[bool, list[str]]:
    """Return whether an agent is wired at all, and what is wrong, each with its cure."""
    launchers, problems = read_wiring(agent)
    if launchers and not problems:
        launcher, cure = launchers[0], f"run `progress setup {agent.name}`"
        paths = {path for found in launchers for path in (found.python, found.program)}
        problems = [
            f"{short_path(p)} is missing; {cure}" for p in sorted(paths) if not os.path.isfile(p)
        ]
        if os.path.realpath(launcher.home) != os.path.realpath(home):
            problems.append(
                f"it writes to {short_path(launcher.home)}; read that with --home, or {cure}"
            )
        try:
            stale = [file for file in agent.files() if file.would_change(launcher)]
            problems += [f"{short_path(f.path)} lacks the current {f.holds}; {cure}" for f in stale]
            problems += agent.obstacles()
        except ProgressError as error:
            problems.append(str(error))
    return bool(launchers), problems


class News:
    """Whether `status` has something to say. The reader asks twice a second."""

    def __init__(self, home: str) -> None:
        self.home = home
        self.wiring_is_broken = False
        self.next_check = 0.0

    def any(self) -> bool:
        if time.monotonic() > self.next_check:  # Settings files can be large.
            self.wiring_is_broken = any(all(check_wiring(a, self.home)) for a in AGENTS.values())
            self.next_check = time.monotonic() + 30
        return self.wiring_is_broken or any(hook_failure(self.home, name) for name in AGENTS)


# === Layout: entries as lines of terminal cells. No I/O. =========================================


def day_and_clock(ms: int, today: date) -> tuple[str, str]:
    """Return a moment's day, such as `Jan 1`, and its time, with the year if that is another."""
    moment = local(ms)
    clock = time.strftime("%H:%M" if moment.tm_year == today.year else "%H:%M %Y", moment)
    return f"{time.strftime('%b', moment)} {moment.tm_mday}", clock


def days_ago(ms: int, today: date) -> int:
    return (today - date(*local(ms)[:3])).days


def when(ms: int, today: date) -> str:
    day, clock = day_and_clock(ms, today)
    word = {0: "today", 1: "yesterday"}.get(days_ago(ms, today))
    return f"{word} {clock[:5]}" if word else f"{day}{clock[5:]} {clock[:5]}"


def labels(entry: Entry) -> str:
    return " · ".join(filter(None, (entry.step, entry.agent, entry.worktree)))


def divider(visited_ms: int, today: date, width: int) -> str:
    label = f" last visit, {when(visited_ms, today)} "
    return (label if len(label) + 2 <= width else " last visit ").center(width, "─")


def plural(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"


def cell_width(char: str) -> int:
    if char < "\u0300":
        return 1
    if char == "\ufe0f":
        return 1  # It makes the sign before it an emoji, which many terminals draw wide.
    category = unicodedata.category(char)
    if category in ("Mn", "Me", "Cf"):
        return 0
    newer_emoji = category == "Cn" and char > "\U0001f000"
    return 2 if newer_emoji or unicodedata.east_asian_width(char) in "WF" else 1


def cells(text: str) -> int:
    return len(text) if text.isascii() else sum(map(cell_width, text))


def clusters(text: str) -> list[str]:
    """Split text into what is drawn as one sign: a letter with its accents, an emoji, a flag."""
    if text.isascii():
        return list(text)
    signs: list[str] = []
    for char in text:
        last = signs[-1] if signs else ""
        modifies = not cell_width(char) or char == "\ufe0f" or "\U0001f3fb" <= char <= "\U0001f3ff"
        ends_flag = len(last) == 1 and all("\U0001f1e6" <= c <= "\U0001f1ff" for c in (last, char))
        if last and (modifies or ends_flag or last[-1] == "\u200d"):
            signs[-1] += char
        else:
            signs.append(char)
    return signs


def wrap(text: str, width: int) -> list[str]:
    """Break at a space, or beside a wide sign, or else inside a word. Nothing is lost."""
    lines: list[str] = []
    line: list[str] = []
    used = gap = 0
    for sign in clusters(text):
        size = cells(sign)
        beside_wide = line and (size > 1 or cells(line[-1]) > 1) and sign not in "、。，）」！？,.)"
        if sign == " " or line[-1:] == [" "] or beside_wide:
            gap = len(line)
        while line and used + size > width:
            cut = gap or len(line)
            lines.append("".join(line[:cut]).rstrip(" "))
            line, gap = line[cut:], 0
            used = cells("".join(line))
        if line or sign != " ":
            line.append(sign)
            used += size
    return [*lines, "".join(line)] if line else lines


def clip(text: str, width: int) -> str:
    if cells(text) <= width:
        return text
    kept = ""
    for sign in clusters(text):
        width -= cells(sign)
        if width < 0:
            break
        kept += sign
    return kept


def shorten(text: str, width: int) -> str:
    return text if cells(text) <= width else clip(text, width - 1) + "…"


def shorten_start(text: str, width: int) -> str:
    """Keep the end of a path or of what is being typed, from a slash if there is one."""
    if cells(text) <= width:
        return text
    end = clip(text[::-1], width - 1)[::-1]
    return "…" + end[max(end.find("/"), 0) :]


def line_width(line: Line) -> int:
    return sum(cells(text) for text, _ in line)


def entry_lines(entry: Entry, width: int, today: date) -> tuple[list[Line], list[Line]]:
    """Return a heading and a body. In a wide window the time and kind stand beside the body."""
    day, clock = day_and_clock(entry.created_ms, today)
    moment = [clock] if days_ago(entry.created_ms, today) == 0 else [day, clock]
    style = entry.kind if entry.kind in ("blocked", "intent") else "plain"
    indent = 16 if width >= 54 else 2 if width >= 20 else 0
    body = [(part, style) for part in wrap(entry.text, width - indent) or [""]]
    body += [(part, "muted") for part in wrap(labels(entry), width - indent)]
    if indent < 16:
        heading = wrap(f"{' '.join(moment)} {entry.kind}", width)
        indented = [[(" " * indent, "plain"), span] for span in body]
        return [[(part, style)] for part in heading], indented
    margins = [[(f"{moment[0]:<7}", "plain"), (f"{entry.kind[:8]:<9}", style)]]
    margins += [[(f"{part:<16}", "muted")] for part in moment[1:]]
    margins += [[(" " * indent, "plain")]] * len(body)
    return [], [[*margin, span] for margin, span in zip(margins, body)]


def counts(new: int, blocked: int) -> Line:
    if not new:
        return [("nothing new", "muted")]
    return [
        (f"{new} new", "plain"),
        *[(", ", "plain"), (f"{blocked} blocked", "blocked")] * bool(blocked),
    ]


# === Reader state: what is loaded, what is selected, and what each key does. No curses. ==========

SEARCH_STRIDE = 5000  # Ids that one query may search: it holds a lock, and keys wait for it.


class Window:
    """The entries around the reader's place, newest first: each match with `low < id <= high`."""

    def __init__(self, journal: Journal, which: Filter, newest_id: int) -> None:
        self.journal = journal
        self.which = which
        self.newest_id = newest_id
        self.start_at(newest_id)

    def start_at(self, entry_id: int) -> None:
        self.entries: list[Entry] = []
        self.low = self.high = entry_id

    def refresh(self, newest_id: int) -> None:
        self.newest_id = max(self.newest_id, newest_id)
        kept = self.journal.still_there([entry.id for entry in self.entries])
        self.entries = [entry for entry in self.entries if entry.id in kept]

    def load(self, around: float, margin: int) -> bool:
        """Take one step toward `margin` entries on each side of an id. Return False when there."""
        above = sum(entry.id > around for entry in self.entries)
        stride = SEARCH_STRIDE if self.which.words else MAX_ID
        if above < margin and self.high < self.newest_id:
            upto = min(self.high + stride, self.newest_id)
            found = self.journal.entries(self.which, self.high, upto, margin, oldest=True)
            self.high = found[-1].id if len(found) == margin else upto
            self.entries[:0] = reversed(found)
        elif len(self.entries) - above < margin and self.low > 0:
            after = max(self.low - stride, 0)
            found = self.journal.entries(self.which, after, self.low, margin)
            self.low = found[-1].id - 1 if len(found) == margin else after
            self.entries += found
        elif len(self.entries) - above > 2 * margin:
            self.low = self.entries[above + 2 * margin].id
            del self.entries[above + 2 * margin :]
        elif above > 2 * margin:
            del self.entries[: above - 2 * margin]
            self.high = self.entries[0].id
        else:
            return False
        return True


class Row:
    """The `number`th line of an entry, whose id is the `key`; or the divider, between two ids."""

    def __init__(self, key: float, number: int, line: Line, entry: Entry | None = None) -> None:
        self.key = key
        self.number = number
        self.line = line
        self.entry = entry
        self.opens_text = False  # An entry counts as shown once its first words are.


def entry_rows(entry: Entry, width: int, today: date) -> list[Row]:
    heading, body = entry_lines(entry, width, today)
    rows = [Row(entry.id, number, line, entry) for number, line in enumerate(heading + body)]
    rows[len(heading)].opens_text = True
    return rows


class Listing:
    """A place and a selection among entries. Both go by id, so changes elsewhere move neither."""

    TOP = (MAX_ID, 0)  # Above any entry, so that arrivals appear.
    END = (0, 0)

    def __init__(self, window: Window) -> None:
        self.window = window
        self.top: tuple[float, int] = self.TOP  # The key and number of the first row shown.
        self.selected = window.newest_id
        self.shown_id = window.newest_id  # Later entries are arrivals that are yet to be shown.
        self.rows: list[Row] = []
        self.offset = 0
        self.height = 1
        self.laid_out: dict[tuple[int, int, date], list[Row]] = {}

    def lay_out(self, visit: Summary, width: int, height: int, today: date) -> list[Row]:
        """Return the rows that the window shows."""
        window, known, self.laid_out = self.window, self.laid_out, {}
        for entry in window.entries:
            key = (entry.id, width, today)
            self.laid_out[key] = known.get(key) or entry_rows(entry, width, today)
        self.rows = [row for rows in self.laid_out.values() for row in rows]
        at_newest = window.high >= window.newest_id
        if (
            self.rows
            and visit.visited_ms
            and window.low <= visit.seen_id
            and (visit.seen_id <= window.high or at_newest)
        ):
            rule = Row(visit.seen_id + 0.5, 0, [(divider(visit.visited_ms, today, width), "muted")])
            self.rows.insert(sum(row.key > rule.key for row in self.rows), rule)
        self.height = height
        top_key, top_number = self.top
        offset = sum(row.key > top_key for row in self.rows)
        offset += min(top_number, max(sum(row.key == top_key for row in self.rows) - 1, 0))
        self.offset = self.clamp(offset)
        if self.offset == 0 and at_newest:
            self.top = self.TOP
        self.settle_selection()
        return self.visible()

    def settle_selection(self) -> None:
        """Move a selection that is on no entry, because it was deleted, to its neighbour."""
        window = self.window
        if window.entries and window.low <= self.selected <= window.high:
            older = [entry for entry in window.entries if entry.id <= self.selected]
            if older or window.low == 0:
                self.selected = (older[0] if older else window.entries[-1]).id

    def clamp(self, offset: int) -> int:
        return max(0, min(offset, len(self.rows) - self.height))

    def visible(self) -> list[Row]:
        return self.rows[self.offset : self.offset + self.height]

    def visible_selection(self) -> Entry | None:
        return next((row.entry for row in self.visible() if row.key == self.selected), None)

    def scroll_to(self, offset: int) -> None:
        if self.clamp(offset) != self.offset:
            self.offset = self.clamp(offset)
            self.top = (self.rows[self.offset].key, self.rows[self.offset].number)

    def step(self, direction: int) -> None:
        """Select the next entry, after scrolling through one that is taller than the window."""
        if not self.visible_selection():  # Arrivals have pushed it out of sight.
            self.scroll(0)
            return
        own = [index for index, row in enumerate(self.rows) if row.key == self.selected]
        onward = self.rows[own[-1] + 1 :] if direction > 0 else self.rows[: own[0]][::-1]
        following = next((row.entry for row in onward if row.entry), None)
        hidden = own[-1] >= self.offset + self.height if direction > 0 else own[0] < self.offset
        if not following or (hidden and len(own) > self.height):
            self.scroll_to(self.offset + direction)
            return
        self.selected = following.id
        own = [index for index, row in enumerate(self.rows) if row.entry is following]
        first = own[0] if following is not self.window.entries[0] else 0  # With a divider above it.
        low, high = sorted((first, own[-1] + 1 - self.height))
        self.scroll_to(max(low, min(self.offset, high)))

    def scroll(self, rows: int) -> None:
        before = self.offset
        self.scroll_to(before + rows)
        shown = [row for row in self.visible() if row.entry]
        ids = [int(row.key) for row in shown if row.number == 0] or [int(row.key) for row in shown]
        if ids and rows and self.offset == before:
            self.selected = ids[-1] if rows > 0 else ids[0]
        elif ids:
            self.selected = max(ids[-1], min(self.selected, ids[0])) if rows else ids[0]

    def jump(self, to_end: bool) -> None:
        self.show(0 if to_end else self.window.newest_id)
        self.top = self.END if to_end else self.TOP

    def show(self, entry_id: int) -> None:
        if not self.window.low <= entry_id <= self.window.high:
            self.window.start_at(entry_id)
        self.top, self.selected = (entry_id, 0), entry_id


class Menu:
    """A place in a short list, the projects or the help, which moves as a `Listing` does."""

    def __init__(self) -> None:
        self.index = self.length = self.offset = 0

    def step(self, by: int) -> None:
        self.index = max(0, min(self.index + by, self.length - 1))

    scroll = step

    def jump(self, to_end: bool) -> None:
        self.step(self.length if to_end else -self.length)


class Visit:
    """A stay in one project. `opening` is how it stood at the start, so the divider is frozen."""

    def __init__(self, journal: Journal, opening: Summary) -> None:
        self.journal = journal
        self.opening = self.now = opening
        self.project = opening.project
        self.whole = self.listing = self.new_listing(Filter(self.project))
        self.new = self.new_blocked = 0
        self.drawn_id = 0  # The newest entry that was drawn with no filter on.

    def new_listing(self, which: Filter) -> Listing:
        return Listing(Window(self.journal, which, self.now.newest_id))

    def narrow(self, blocked: bool, search: str) -> None:
        """Start at the top of a filtered list, or go back to the place in the whole one."""
        which, current = Filter(self.project, blocked, search), self.listing.window.which
        if vars(which) != vars(current):
            self.listing = self.new_listing(which) if blocked or which.words else self.whole

    def refresh(self, now: Summary) -> None:
        self.now = now
        for listing in {self.whole, self.listing}:
            listing.window.refresh(now.newest_id)
        # Another reader may have moved the stored divider: count what lies between the two.
        self.new, self.new_blocked = (
            stored
            + self.journal.count(Filter(self.project, blocked), self.opening.seen_id, now.seen_id)
            for blocked, stored in ((False, now.new), (True, now.new_blocked))
        )

    def draw(self, width: int, height: int, today: date) -> list[Row]:
        """Return the rows to put on the screen, which from now on count as seen."""
        rows = self.listing.lay_out(self.opening, width, height, today)
        newest = max((int(row.key) for row in rows if row.opens_text), default=0)
        self.listing.shown_id = max(self.listing.shown_id, newest)
        if self.listing is self.whole:
            self.drawn_id = max(self.drawn_id, newest)
        return rows


class Reader:
    """All that the reader knows. `sync` brings it up to date, and `press` acts on a key."""

    def __init__(self, home: str, project: str) -> None:
        self.journal = Journal(home, wait=0.25)  # Keys must work while the journal is locked.
        self.identity: object = None
        self.revision: object = None
        self.projects: list[Summary] = []
        self.menu = Menu()
        self.help: Menu | None = None
        self.choosing = self.typing = self.loading = self.closed = False
        self.height = 24  # Of the list, when it was last drawn.
        self.above = 0
        self.notice = ""  # Shown until the next key.
        self.trouble = ""  # Shown until the journal answers again.
        self.news = False
        self.begin(Summary(project))

    def begin(self, opening: Summary) -> None:
        self.visit = Visit(self.journal, opening)
        self.blocked, self.search = False, ""
        self.asked: Entry | None = None
        self.revision = None

    def sync(self) -> bool:
        """Take in what has changed, and load for a moment. Return whether there was anything."""
        before = (self.revision, self.trouble, self.loading)
        try:
            self.refresh()
            loaded = self.load()
            self.trouble = ""
        except ProgressError as error:
            self.trouble, self.loading, loaded = str(error), False, False
        return loaded or before != (self.revision, self.trouble, self.loading)

    def refresh(self) -> None:
        identity, revision = self.journal.revision()
        if identity != self.identity:  # In another journal, the same ids are other entries.
            if self.projects:
                self.notice = "The journal was removed or replaced."
            self.begin(self.journal.summary(self.visit.project))
            if self.identity is None and not self.visit.opening.newest_id:
                self.choosing = bool(self.journal.summaries())
            self.identity = identity
        if revision == self.revision:
            return
        chosen = [summary.project for summary in self.projects[self.menu.index :][:1]]
        self.projects = self.journal.summaries()
        self.menu.length = len(self.projects)
        self.choose(*chosen or [self.visit.project])
        here = self.visit.project
        self.visit.refresh(next((s for s in self.projects if s.project == here), Summary(here)))
        if self.asked and not self.journal.still_there([self.asked.id]):
            self.asked, self.notice = None, "That entry is gone already."
        self.revision = revision

    def load(self) -> bool:
        """Load what the screen needs, but pause a search for the keys. Return whether any was."""
        listing, deadline = self.visit.listing, time.monotonic() + 0.05
        loaded = self.loading = listing.window.load(listing.top[0], self.height + 2)
        while self.loading and (time.monotonic() < deadline or not listing.window.which.words):
            self.loading = listing.window.load(listing.top[0], self.height + 2)
        return loaded

    def count_above(self) -> None:
        """Count the arrivals that the scrolled list has not shown yet."""
        listing = self.visit.listing
        if listing.top == listing.TOP or listing.shown_id >= listing.window.newest_id:
            self.above = 0
        elif not self.trouble:
            with suppress(ProgressError):
                self.above = self.journal.count(listing.window.which, listing.shown_id)

    def choose(self, project: str) -> None:
        names = [summary.project for summary in self.projects]
        self.menu.index = names.index(project) if project in names else 0

    def pane(self) -> Listing | Menu:
        return self.help or (self.menu if self.choosing else self.visit.listing)

    def press(self, key: str) -> None:
        self.notice = ""
        try:
            if self.asked:
                self.answer(self.asked, key)
            elif self.typing:
                self.type(key)
            else:
                for _, _, actions in KEYS:
                    if key in actions:
                        actions[key](self)
        except ProgressError as error:
            self.notice = str(error)

    def page(self, share: float) -> None:
        rows = max(1, int(self.height * abs(share)))
        self.pane().scroll(rows if share > 0 else -rows)

    def toggle_blocked(self) -> None:
        if self.pane() is self.visit.listing:
            self.blocked = not self.blocked
            self.visit.narrow(self.blocked, self.search)

    def start_search(self) -> None:
        self.typing = self.pane() is self.visit.listing

    def type(self, key: str) -> None:
        if key in ("esc", "^U"):
            self.search = ""
        elif key == "backspace":
            self.search = self.search[:-1]
        elif key == "^W":
            self.search = self.search[: self.search.rstrip().rfind(" ") + 1]
        elif len(key) == 1 and len(self.search) < 200:
            self.search += harmless(key)
        self.typing = key not in ("enter", "esc")
        self.visit.narrow(self.blocked, self.search)

    def back(self) -> None:
        if self.help:
            self.help = None
        elif self.choosing:
            self.choosing = False
        else:
            self.type("esc")

    def ask(self) -> None:
        listing = self.visit.listing
        if self.pane() is listing and listing.rows:
            if not listing.visible_selection():
                listing.show(listing.selected)
                self.load()
            self.asked = next((e for e in listing.window.entries if e.id == listing.selected), None)

    def answer(self, entry: Entry, key: str) -> None:
        self.asked = None
        if key in ("y", "Y"):
            self.write(lambda journal: journal.delete(self.visit.project, [entry.id]))
            self.notice = "Deleted."

    def write(self, change: Callable[[Journal], None]) -> None:
        """Make a change that is worth a longer wait, unless the journal is another one by now."""
        journal = Journal(self.journal.home, wait=5)
        try:
            if journal.revision()[0] != self.identity:
                raise ProgressError("the journal was removed or replaced, so nothing was changed")
            change(journal)
        finally:
            journal.database.close()

    def toggle_projects(self) -> None:
        self.choosing, self.help = bool(self.help) or not self.choosing, None
        self.choose(self.visit.project)

    def open_chosen(self) -> None:
        if self.pane() is self.menu and self.projects:
            project = self.projects[self.menu.index].project
            if project != self.visit.project:
                self.end_visit()
                self.begin(self.journal.summary(project))
            self.choosing = False

    def toggle_help(self) -> None:
        self.help = None if self.help else Menu()

    def quit(self) -> None:
        self.closed, self.help = not self.help, None

    def end_visit(self) -> None:
        visit = self.visit
        if visit.drawn_id:
            self.write(lambda journal: journal.end_visit(visit.project, visit.drawn_id))


def keys(names: str, action: Callable[[Reader], None]) -> dict[str, Callable[[Reader], None]]:
    return {" " if name == "space" else name: action for name in names.split()}


KEYS = (
    ("j  Down", "next entry", keys("j down ^N", lambda r: r.pane().step(1))),
    ("k  Up", "previous entry", keys("k up ^P", lambda r: r.pane().step(-1))),
    ("Space  PgDn", "a page down", keys("space f pgdn ^F", lambda r: r.page(1))),
    ("b  PgUp", "a page up", keys("b pgup ^B", lambda r: r.page(-1))),
    ("^D", "half a page down", keys("^D", lambda r: r.page(0.5))),
    ("^U", "half a page up", keys("^U", lambda r: r.page(-0.5))),
    ("g  Home", "the newest entry", keys("g home", lambda r: r.pane().jump(to_end=False))),
    ("G  End", "the oldest entry", keys("G end", lambda r: r.pane().jump(to_end=True))),
    ("B", "blocked only, on or off", keys("B", Reader.toggle_blocked)),
    ("/", "search text, step, agent and worktree", keys("/", Reader.start_search)),
    ("Esc", "undo the search, or go back", keys("esc", Reader.back)),
    ("x", "delete the entry for good; y confirms", keys("x", Reader.ask)),
    ("p", "the projects", keys("p", Reader.toggle_projects)),
    ("Enter", "open the selected project", keys("enter", Reader.open_chosen)),
    ("?", "this help", keys("?", Reader.toggle_help)),
    ("q  ^C", "close, and move the last visit up", keys("q", Reader.quit)),
)


# === Reader screen: the reader's state as lines, and curses. =====================================

HOW_TO_FILL = (
    "Nothing here yet.",
    "",
    "Run `progress setup` once, then start a coding agent in this project. What it sets out to "
    "do, finishes or needs from you shows up here.",
    "",
    'To try it now, from another shell: progress report done "It works."',
)


def screen(reader: Reader, width: int, height: int, today: date) -> list[Line]:
    """Return the whole screen. The first column marks the selection, and the last is spare."""
    inner = max(1, min(width - 2, 130))  # A longer line is hard to follow.
    spacer: list[Line] = [[]] if height >= 12 else []
    bottom = message(reader, inner)[: max(1, height // 3)]
    if not bottom and height > 1:
        bottom = [hints(reader, inner)]
    if len(bottom) == 1:  # A longer message takes the gap.
        bottom = spacer + bottom
    top_height = len(spacer) + (height > 2)
    reader.height = max(0, height - top_height - len(bottom))
    if reader.help:
        body = help_lines(reader.help, inner, reader.height)
    elif reader.choosing:
        body = project_lines(reader, inner, today)
    else:
        body = list_lines(reader, inner, today)
    body += [(False, [])] * (reader.height - len(body))
    top = [header(reader, inner), *spacer][:top_height]
    marked = [(False, line) for line in top] + body + [(False, line) for line in bottom]
    return [[("▌" if selected else " ", "plain")][: width > 2] + line for selected, line in marked]


def header(reader: Reader, width: int) -> Line:
    visit = reader.visit
    if reader.pane() is not visit.listing:
        return [("Keys" if reader.help else "Projects", "strong")]
    status = counts(visit.new, visit.new_blocked)
    if reader.above:
        status = [(f"↑ {reader.above} above", "strong"), ("   ", "plain"), *status]
    box = "[x]" if reader.blocked else "[ ]"
    path = short_path(visit.project)
    room = width - min(cells(os.path.basename(path)) + 2, 16) - 2
    for label in (f"   {box} Blocked only", f"  {box} Blocked", f" {box} B"):
        right = [*status, (label, "strong" if reader.blocked else "muted")]
        if line_width(right) <= room:
            break
    else:
        right = [status[0], *right[-1:] * reader.blocked]
    left = shorten_start(path, width - line_width(right) - 2)
    return [
        (left, "strong"),
        (" " * max(1, width - cells(left) - line_width(right)), "plain"),
        *right,
    ]


def message(reader: Reader, width: int) -> list[Line]:
    """Return what takes the footer's place: a question, a notice, or the search being typed."""
    if reader.asked:
        about = shorten(reader.asked.text, max(8, width - 24))
        question = f'Delete "{about}" for good? y/n' if width >= 32 else "Delete? y/n"
        return [[(question, "strong")]]
    if reader.typing:
        return [[(shorten_start("/" + reader.search, width - 1), "plain"), (" ", "cursor")]]
    text = harmless(reader.notice or reader.trouble).replace(
        reader.journal.path, short_path(reader.journal.path)
    )
    return [[(part, "strong")] for part in wrap(text[:1].upper() + text[1:], width)]


def hints(reader: Reader, width: int) -> Line:
    """Return the footer, leaving out the least important hints until it fits."""
    waiting = sum(s.new_blocked for s in reader.projects if s.project != reader.visit.project)
    search = shorten("/" + reader.search, max(8, width // 3)) + " searching…" * reader.loading
    if reader.help:
        ranked = [(1, "j/k scroll", "muted"), (2, "q back", "muted")]
    elif reader.choosing:
        ranked = [(1, "j/k move", "muted"), (5, "Enter open", "muted"), (3, "Esc back", "muted")]
        ranked += [(2, "? help", "muted"), (4, "q", "muted")]
    else:
        ranked = [(9, search, "strong"), (6, "Esc undo", "muted")] * bool(reader.search.strip())
        ranked += [(0, "j/k move", "muted"), (3, "B blocked only", "muted")]
        ranked += [(1, "x delete", "muted"), (2, "/ search", "muted")]
        ranked += [
            (8, f"p projects ({waiting} blocked)", "blocked")
            if waiting
            else (4, "p projects", "muted")
        ]
        ranked += [(5, "? help", "muted"), (4, "q", "muted")]
    ranked += [(7, "! run progress status", "strong")] * reader.news
    while len(ranked) > 1 and sum(cells(text) + 3 for _, text, _ in ranked) - 3 > width:
        ranked.remove(min(ranked))
    return [span for _, text, style in ranked for span in (("   ", "plain"), (text, style))][1:]


def list_lines(reader: Reader, width: int, today: date) -> list[tuple[bool, Line]]:
    visit = reader.visit
    rows = visit.draw(width, reader.height, today)
    reader.count_above()
    if rows or reader.trouble:
        return [(row.key == visit.listing.selected, row.line) for row in rows]
    text: Sequence[str] = HOW_TO_FILL
    if reader.loading:
        text = ["Searching…"]
    elif visit.listing is not visit.whole:
        text = ["No entry matches." if reader.search.strip() else "Nothing is blocked."]
    elif reader.projects:
        text = ["No entries in this project. Press p for the others."]
    parts = [part for paragraph in text for part in wrap(paragraph, min(width, 72)) or [""]]
    return [(False, [(part, "plain")]) for part in parts[: reader.height]]


def project_lines(reader: Reader, width: int, today: date) -> list[tuple[bool, Line]]:
    menu, projects = reader.menu, reader.projects
    menu.offset = max(0, min(max(menu.offset, menu.index + 1 - reader.height), menu.index))
    count_width = max((line_width(counts(s.new, s.new_blocked)) for s in projects), default=0)
    paths = [short_path(summary.project) for summary in projects]
    longest = max(map(cells, paths), default=0)
    dated = width >= 60
    path_width = min(longest, max(8, width - count_width - 3 - 20 * dated))
    lines = []
    for index, summary in list(enumerate(projects))[menu.offset :][: reader.height]:
        path = shorten_start(paths[index], path_width)
        line = [
            (
                path + " " * (path_width + 3 - cells(path)),
                "strong" if index == menu.index else "plain",
            )
        ]
        line += counts(summary.new, summary.new_blocked)
        gap = " " * (path_width + count_width + 6 - line_width(line))
        lines.append(
            (index == menu.index, line + [(gap + when(summary.newest_ms, today), "muted")] * dated)
        )
    return lines


def help_lines(menu: Menu, width: int, height: int) -> list[tuple[bool, Line]]:
    lines: list[Line] = [
        [(f"{'' if number else label:<13}", "strong"), (part, "plain")]
        for label, meaning, _ in KEYS
        for number, part in enumerate(wrap(meaning, max(10, width - 13)))
    ]
    menu.length = len(lines) - height + 1
    menu.step(0)
    return [(False, line) for line in lines[menu.index :][:height]]


def coloured() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


class NoScreenError(Exception):
    """Curses cannot drive this terminal."""


class Terminal:
    """The only code that knows curses."""

    PLAIN_SIGNS = str.maketrans("─▌·↑…", "->-^~")
    SEQUENCE_PART = "[\u200d\ufe0f\U0001f3fb-\U0001f3ff]"
    # What terminals send that their terminfo entry may not list.
    UNLISTED_KEYS = {
        "A": "up",
        "B": "down",
        "H": "home",
        "1~": "home",
        "7~": "home",
        "F": "end",
        "4~": "end",
        "8~": "end",
        "5~": "pgup",
        "6~": "pgdn",
    }

    def __init__(self) -> None:
        import codecs
        import locale

        with suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, "")
        os.environ.setdefault("ESCDELAY", "25")
        for stale in ("LINES", "COLUMNS"):  # Curses would believe them after a resize too.
            os.environ.pop(stale, None)
        try:
            import curses

            curses.setupterm()
            if not curses.tigetstr("cup"):
                raise NoScreenError("the terminal cannot move its cursor")
            self.window = curses.initscr()
        except Exception as error:  # With no curses to import, there is no curses.error to name.
            raise NoScreenError(error) from None
        self.curses = curses
        self.painted: Sequence[Line] = ()
        self.decoder = codecs.getincrementaldecoder(self.window.encoding)("ignore")
        curses.noecho()
        curses.cbreak()
        self.window.keypad(True)
        self.styles = {
            "strong": curses.A_BOLD,
            "blocked": curses.A_BOLD,
            "muted": curses.A_DIM,
            "intent": curses.A_DIM,
            "cursor": curses.A_REVERSE,
        }
        with suppress(curses.error):
            curses.curs_set(0)
        if coloured():
            with suppress(curses.error, ValueError):
                curses.start_color()
                curses.use_default_colors()
                curses.init_pair(1, curses.COLOR_RED, -1)
                self.styles["blocked"] = curses.color_pair(1)
        self.names = {
            8: "backspace",
            10: "enter",
            13: "enter",
            127: "backspace",
            curses.KEY_BACKSPACE: "backspace",
            curses.KEY_ENTER: "enter",
            curses.KEY_UP: "up",
            curses.KEY_DOWN: "down",
            curses.KEY_HOME: "home",
            curses.KEY_END: "end",
            curses.KEY_PPAGE: "pgup",
            curses.KEY_NPAGE: "pgdn",
        }

    def paint(self, lines: Sequence[Line]) -> None:
        width, encoding = self.window.getmaxyx()[1], self.window.encoding
        self.window.erase()
        for y, line in enumerate(lines):
            x = 0
            for text, style in line:
                part = clip(text, width - x)
                if "utf" not in encoding.lower():
                    part = part.translate(self.PLAIN_SIGNS)
                # Given a str, curses drops an accent or a joiner that follows a wide character.
                data: Any = part.encode(encoding, "replace")
                with suppress(self.curses.error):  # It raises after writing the last cell.
                    self.window.addstr(y, x, data, self.styles.get(style, 0))
                x += cells(text)
        # Terminals differ on the width of an emoji sequence, so never patch a line that has one.
        for y, (line, before) in enumerate(zip(lines, self.painted)):
            if line != before and any(
                re.search(self.SEQUENCE_PART, text) for text, _ in before + line
            ):
                self.window.redrawln(y, 1)
        self.painted = lines
        self.window.refresh()

    def key(self, wait_ms: int) -> str | None:
        """Return a character or a key's name; '' for any other event; None if nothing came."""
        self.window.timeout(wait_ms)
        code = self.window.getch()
        if code < 0:
            return None
        if code == 27:
            return self.after_escape()
        if code == 12:
            self.window.clearok(True)  # ^L repaints, as everywhere.
        if code in self.names or code > 255:
            return self.names.get(code, "")
        return f"^{chr(code + 64)}" if code < 32 else self.decoder.decode(bytes([code]))

    def after_escape(self) -> str:
        """Read an unlisted key to its end, so that its letters are not taken for commands."""
        self.window.timeout(0)
        code = self.window.getch()
        if code not in (ord("["), ord("O")):
            if code >= 0:
                self.curses.ungetch(code)
            return "esc"
        sequence = ""
        while (code := self.window.getch()) >= 0:
            sequence += chr(code)
            if code >= ord("@"):
                break
        return self.UNLISTED_KEYS.get(sequence, "")

    def close(self) -> None:
        with suppress(self.curses.error):
            self.curses.endwin()


def read_in_terminal(home: str, project: str) -> None:
    received: list[int] = []
    terminal = Terminal()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: received.append(number))
    reader = Reader(home, project)
    news, key, today = News(home), None, None
    try:
        while not (reader.closed or received) and os.isatty(0):
            changed = reader.sync()
            if today and reader.news != news.any():  # Not before the first screen is up.
                changed, reader.news = True, not reader.news
            changed = changed or key is not None or today != date.today()
            if changed:
                height, width = terminal.window.getmaxyx()
                today = date.today()
                terminal.paint(screen(reader, width, height, today))
            # A new screen may call for more entries, so after one, look again without waiting.
            if key := terminal.key(0 if changed else 500):
                reader.press(key)
    finally:
        terminal.close()
    if reader.closed or set(received) == {signal.SIGINT}:
        reader.end_visit()


# === Command line: the commands. =================================================================

ABOUT = """\
What happened in this project while you were not watching? Coding agents report
`done` or `blocked`, Progress records the `intent:` with which they open a task,
and you read it all, newest first, down to your last visit.

  progress setup    once, to wire Claude Code, Codex, Gemini CLI and opencode
  progress          in a project, to read it (? shows the keys)
"""
FOR_OTHER_CLIENTS = """\
For another MCP client, paste this into its settings. Editors fill in
${workspaceFolder}; elsewhere, put the project's folder in its place.
"""
COLOURS = {"blocked": "\x1b[31m", "intent": "\x1b[2m", "muted": "\x1b[2m"}


def note(message: str) -> None:
    print(f"progress: {harmless(message)}", file=sys.stderr)


def project_to_read(journal: Journal, given: str | None) -> str:
    """Unlike a project to write to, this one may have lost its folder."""
    if given and not os.path.isdir(given):
        gone = storable(os.path.realpath(given))
        if journal.summaries(gone):
            return gone
    return find_project(start_folder(given)).path


def print_entries(journal: Journal, which: Filter, only_new: bool, limit: int = MAX_ID) -> int:
    """Print a page at a time, so that a stalled pipe holds no lock. Return the newest id."""
    summary = journal.summary(which.project)
    colours = COLOURS if coloured() else {}

    def paint(text: str, style: str) -> str:
        return f"{colours[style]}{text}\x1b[0m" if style in colours else text

    rule = ""
    if summary.visited_ms and not only_new:
        rule = paint(divider(summary.visited_ms, date.today(), 60), "muted") + "\n"
    upto, digits = summary.newest_id, len(str(summary.newest_id))
    after = summary.seen_id if only_new else 0
    while page := journal.entries(which, after, upto, min(limit, 500)):
        lines = []
        for entry in page:
            if rule and entry.id <= summary.seen_id:
                lines.append(rule)
                rule = ""
            said = paint(f"{entry.kind:<7}  {entry.text}", entry.kind)
            source = paint(f"[{labels(entry)}]", "muted")
            lines.append(f"{entry.id:<{digits}}  {full_time(entry.created_ms)}  {said}  {source}\n")
        sys.stdout.write("".join(lines))
        upto, limit = page[-1].id - 1, limit - len(page)
    if limit and upto < summary.newest_id:
        sys.stdout.write(rule)
    elif limit and sys.stdout.isatty():
        sort = "new " * only_new + "blocked " * which.blocked
        note(f"no {sort}entries in {short_path(which.project)}")
    return summary.newest_id


def run_reader(args: argparse.Namespace, journal: Journal) -> None:
    which = Filter(project_to_read(journal, args.folder))
    if not (os.isatty(0) and os.isatty(1)):
        print_entries(journal, which, only_new=False)
        return
    try:
        read_in_terminal(journal.home, which.project)
    except NoScreenError as error:
        note(f"the reader cannot start ({error}), so this is what is new")
        newest_id = print_entries(journal, which, only_new=True)
        sys.stdout.flush()
        if newest_id:
            journal.end_visit(which.project, newest_id)


def run_list(args: argparse.Namespace, journal: Journal) -> None:
    which = Filter(project_to_read(journal, args.folder), args.blocked)
    print_entries(journal, which, args.new, args.n)


def run_count(args: argparse.Namespace, journal: Journal) -> None:
    summaries = journal.summaries(None if args.all else project_to_read(journal, args.folder))
    print(sum(summary.new_blocked if args.blocked else summary.new for summary in summaries))


def run_projects(args: argparse.Namespace, journal: Journal) -> None:
    summaries = journal.summaries()
    digits = len(str(max((summary.new for summary in summaries), default=0)))
    for summary in summaries:
        counts = f"{summary.new:>{digits}} new  {summary.new_blocked:>{digits}} blocked"
        print(f"{counts}  {full_time(summary.newest_ms)}  {harmless(summary.project)}")
    if not summaries and sys.stdout.isatty():
        note("the journal is empty; `progress setup` wires your agents to it")


def run_delete(args: argparse.Namespace, journal: Journal) -> None:
    ids = sorted(set(args.ids))
    journal.delete(project_to_read(journal, args.folder), ids)
    print(f"Deleted {plural(len(ids), 'entry', 'entries')}.")


def run_report(args: argparse.Namespace, journal: Journal) -> None:
    project = find_project(start_folder(args.folder))
    print(journal.report(project, agent_name(args.agent), vars(args)))


def run_switch(args: argparse.Namespace, journal: Journal) -> None:
    agent = EVERYONE if args.agent is None else agent_name(args.agent)
    known = sorted({*AGENTS, *journal.agents()})
    journal.switch(agent, off=args.command == "off")
    still_off = sorted(journal.switched_off()) if args.command == "on" else []
    if agent and EVERYONE in still_off:
        print(f"{agent} is on, but collection is off for all agents until `progress on`.")
    elif still_off and not agent:
        print(f"Collection is on, except for {harmless(', '.join(still_off))}.")
    else:
        print(f"Collection is {args.command} for {agent or 'all agents'}.")
    if agent and agent not in known:
        note(f"no agent named {agent} has been seen; the known ones are {', '.join(known)}")


def run_status(args: argparse.Namespace, journal: Journal) -> None:
    print(
        f"journal     {harmless(journal.path)}{' (none yet)' * (not os.path.exists(journal.path))}"
    )
    try:
        off, last = journal.switched_off(), journal.agents()
    except ProgressError:
        for name in AGENTS:  # The wiring is still worth checking.
            print_agent_status(name, journal.home)
        raise
    print("collection ", "off for all agents, until `progress on`" if EVERYONE in off else "on")
    for name in {**AGENTS, **last}:
        entry = last.get(name)
        activity = f"last entry {when(entry.created_ms, date.today())}" if entry else "no entries"
        print_agent_status(name, journal.home, "off" if name in off else "on", activity)
    journal.check_writable()


def print_agent_status(name: str, home: str, switch: str = "", activity: str = "") -> None:
    wiring = ""
    problems: list[str] = []
    if agent := AGENTS.get(name):
        wired, problems = check_wiring(agent, home)
        problems += hook_failure(home, name)
        unwired = "not wired (run `progress setup`)" if is_installed(agent) else "not installed"
        wiring = "needs attention" if problems else "wired" if wired else unwired
    print(f"{name:<10}  {', '.join(filter(None, (switch, wiring, activity)))}")
    for problem in problems:
        print(f"{'':<10}  ! {harmless(problem)}")


def run_setup(args: argparse.Namespace, journal: Journal) -> int:
    launcher = this_launcher(journal.home)
    agents = [*dict.fromkeys(args.agents)] or [a for a in AGENTS.values() if is_installed(a)]
    if not agents:
        print(f"Found none of {', '.join(AGENTS)}.")
        if not args.remove:
            print(f"{FOR_OTHER_CLIENTS}\n{snippet(launcher)}")
        return 0
    verbs = ("removed", "would remove") if args.remove else ("set", "would set")
    status, changed = 0, False
    left: list[str] = []
    for agent in agents:
        try:
            files = set_up(agent, journal, None if args.remove else launcher, args.dry_run)
        except ProgressError as error:
            note(f"{agent.name}: {error}")
            status = 1
            continue
        lines = [f"{verbs[args.dry_run]} {file.holds} in {short_path(file.path)}" for file in files]
        for line in lines or ["not wired" if args.remove else "already wired"]:
            print(f"{agent.name:<9} {line}", flush=True)
        changed = changed or bool(files)
        left += [] if args.remove or args.dry_run else agent.obstacles()
    if not args.dry_run:
        update_bytecode(launcher)
        left += ["Restart any agent that is running"] * changed
    if left:
        print("\nLeft to you:", *(f"  {task[0].upper()}{task[1:]}." for task in left), sep="\n")
    return status


def run_hook(args: argparse.Namespace, journal: Journal) -> None:
    if agent := AGENTS.get(agent_name(args.AGENT)):
        with suppress(KeyboardInterrupt), noting_failure(journal.home, agent.name):
            payload = parse_record(sys.stdin.buffer.read())
            handle_hook(agent, Journal(journal.home, HOOK_WAIT), payload)


def run_watch(args: argparse.Namespace, journal: Journal) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # File what was seen, then end.
    watch(journal, find_project(start_folder(args.folder)), agent_name(args.agent))


def run_serve(args: argparse.Namespace, journal: Journal) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # A parent may have left either ignored.
        signal.signal(number, signal.default_int_handler)
    Server(journal.home, args.folder, args.agent).run()


def whole_number(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,40}\s*", text):
        raise argparse.ArgumentTypeError(f"{text[:40]!r} is not a whole number")
    return int(text)


def wirable_agent(name: str) -> Agent:
    if agent_name(name) not in AGENTS:
        raise argparse.ArgumentTypeError(f"{name[:40]!r} is none of {', '.join(AGENTS)}")
    return AGENTS[agent_name(name)]


def not_blank(text: str) -> str:
    if not clean(text):
        raise argparse.ArgumentTypeError("it is blank")
    return text


class Command:
    """A subcommand: what runs it, its line of help, and its arguments, from `ARGUMENTS`."""

    def __init__(
        self,
        run: Callable[[argparse.Namespace, Journal], int | None],
        summary: str,
        arguments: str = "",
    ) -> None:
        self.run = run
        self.summary = summary
        self.arguments = [*arguments.split(), "--home"]


COMMANDS = {
    "list": Command(run_list, "print entries, newest first; not a visit", "--blocked --new -n -C"),
    "count": Command(
        run_count, "print the number of entries since the last visit", "--blocked --all -C"
    ),
    "projects": Command(run_projects, "print each project with its new entries, latest first"),
    "delete": Command(run_delete, "delete entries of this project for good", "ids -C"),
    "report": Command(
        run_report,
        "add an entry, from a script or an agent without MCP",
        "type text --step --agent -C",
    ),
    "off": Command(run_switch, "stop collecting, from all agents or from one", "agent"),
    "on": Command(run_switch, "collect again", "agent"),
    "status": Command(run_status, "show the journal, the switches and each agent's wiring"),
    "setup": Command(
        run_setup, "wire Progress into the installed agents", "agents --dry-run --remove"
    ),
    "serve": Command(run_serve, "run the MCP server on stdin and stdout", "--agent -C"),
    "hook": Command(run_hook, "record an agent's intents; its hooks call this", "AGENT"),
    "watch": Command(
        run_watch, "copy stdin to stdout, and record its `intent:` lines", "--agent -C"
    ),
}
ARGUMENTS: dict[str, Json] = {
    # These two may stand before the command's name too, where a default would overwrite them.
    "--home": dict(
        metavar="DIR",
        default=argparse.SUPPRESS,
        help="the journal's folder (default: $PROGRESS_HOME, else ~/.config/progress)",
    ),
    "-C": dict(
        dest="folder",
        metavar="DIR",
        default=argparse.SUPPRESS,
        type=os.path.expanduser,
        help="use the project that DIR is in",
    ),
    "--version": dict(action="version", version=f"progress {__version__}"),
    "--blocked": dict(action="store_true", help="only blocked entries"),
    "--new": dict(action="store_true", help="only entries since the last visit"),
    "--all": dict(action="store_true", help="in all projects"),
    "-n": dict(type=whole_number, default=MAX_ID, help="at most N entries"),
    "ids": dict(metavar="ID", nargs="+", type=whole_number, help="as `progress list` shows it"),
    "type": dict(metavar="TYPE", help="done or blocked"),
    "text": dict(metavar="TEXT", help=f"one sentence, at most {MAX_TEXT} characters"),
    "--step": dict(help=f"the larger piece of work, at most {MAX_LABEL} characters"),
    "--agent": dict(metavar="NAME", help="the agent's name on its entries and its switch"),
    "agent": dict(metavar="AGENT", nargs="?", type=not_blank, help="a name, such as claude"),
    "agents": dict(
        metavar="AGENT", nargs="*", type=wirable_agent, help="default: all that are installed"
    ),
    "AGENT": dict(help=", ".join(AGENTS)),
    "--dry-run": dict(action="store_true", help="say what would change, and change nothing"),
    "--remove": dict(action="store_true", help="take the wiring out; the journal stays"),
}


class UsageError(ProgressError):
    """The command line itself is wrong."""


class Parser(argparse.ArgumentParser):
    def __init__(self, arguments: Sequence[str] = (), **options: Any) -> None:
        # Left to find the width itself, argparse imports shutil and three compression modules.
        options["formatter_class"] = lambda prog: argparse.RawDescriptionHelpFormatter(
            prog, width=80
        )
        super().__init__(allow_abbrev=False, **options)
        for name in arguments:
            self.add_argument(name, **ARGUMENTS[name])

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def parse_command_line(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser(["-C", "--home", "--version"], prog="progress", description=ABOUT)
    commands = parser.add_subparsers(
        dest="command", metavar="[COMMAND]", title="commands", prog="progress"
    )
    # Building a parser takes time, so a line that opens with a command gets only that one.
    for name in argv[:1] if argv and argv[0] in COMMANDS else COMMANDS:
        command = COMMANDS[name]
        commands.add_parser(
            name, arguments=command.arguments, help=command.summary, description=command.summary
        )
    return parser.parse_args(argv, argparse.Namespace(home=None, folder=None))


def main() -> int:
    argv = sys.argv[1:]
    sys.stdin = sys.stdin or open(os.devnull)  # noqa: SIM115 - None if the shell closed it.
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        try:
            args = parse_command_line(argv)
            if args.command not in ("serve", "hook", "watch", "setup"):  # Those tidy up first.
                signal.signal(signal.SIGINT, signal.SIG_DFL)  # It works in a wait for a lock too.
            run = COMMANDS[args.command].run if args.command else run_reader
            return run(args, Journal(find_home(args.home))) or 0
        finally:
            print(end="", flush=True)
    except UsageError as error:
        if next((word for word in argv if word in COMMANDS), None) == "hook":
            return 0  # Status 2 would block the agent's tool call.
        note(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    except ProgressError as error:
        note(str(error))
        return 1
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes stdout again on its way out.
        if isinstance(error, BrokenPipeError):
            return 0
        note(str(error))
        return 1


if __name__ == "__main__":
    sys.exit(main())
