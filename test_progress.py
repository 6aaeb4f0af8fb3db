"""Tests of what a user sees, with real SQLite, git, pipes and pseudo-terminals.

Every test works in a temporary HOME, with a PATH that holds git and no agent. The sections
follow those of progress.py.
"""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import queue
import random
import resource
import select
import shutil
import signal
import sqlite3
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
import unittest
import venv
from datetime import date, datetime, timezone
from pathlib import Path
from unittest import mock

import progress

try:
    import tomllib
except ImportError:  # Before Python 3.11.
    tomllib = None

PROGRAM = [sys.executable, "-I", "-S", os.path.abspath(progress.__file__)]
PATIENCE = 30  # Seconds before a test gives up on something that should take a moment.
NOON = 1_798_891_200_000  # 2027-01-02 12:00 UTC
HOUR = 3_600_000


# === A scratch machine ===========================================================================


class Scratch(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name).resolve()
        self.home = self.folder("home")
        self.project = self.folder("home/shop")
        self.data = self.home / ".config/progress"
        self.file = self.data / "progress.sqlite3"
        (self.folder("bin") / "git").symlink_to(shutil.which("git"))
        environment = {
            "HOME": str(self.home),
            "PATH": str(self.root / "bin"),
            "TZ": "UTC",
            "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self.addCleanup(time.tzset)
        self.enter(mock.patch.dict(os.environ, environment, clear=True))
        time.tzset()
        self.journal = progress.Journal(str(self.data))
        self.addCleanup(self.journal.database.close)

    def enter(self, context):
        self.addCleanup(context.__exit__, None, None, None)
        return context.__enter__()

    def folder(self, name):
        (self.root / name).mkdir(parents=True)
        return self.root / name

    def options(self, cwd=None, env=(), **options):
        return {"cwd": cwd or self.project, "env": {**os.environ, **dict(env)}, **options}

    def call(self, *arguments, program=PROGRAM, input="", **options):
        """Run a command, and return its status, stdout and stderr."""
        done = subprocess.run(
            [*program, *map(str, arguments)],
            input=input.encode() if isinstance(input, str) else input,
            capture_output=True,
            timeout=PATIENCE,
            **self.options(**options),
        )
        return done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode()

    def ok(self, *arguments, **options):
        status, out, err = self.call(*arguments, **options)
        self.assertEqual((status, err), (0, ""))
        return out

    def fails(self, words, *arguments, status=1, **options):
        result = self.call(*arguments, **options)
        self.assertEqual(result[:2], (status, ""), result)
        self.assertRegex(result[2], r"\Aprogress: [^\n]+\n\Z")
        self.assertIn(words, result[2])

    def start(self, *arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*PROGRAM, *map(str, arguments)]
        process = self.enter(subprocess.Popen(command, **{**pipes, **self.options(**options)}))
        self.addCleanup(process.kill)
        return process

    def git(self, *arguments):
        settings = ["user.name=test", "user.email=test@example.com", "protocol.file.allow=always"]
        command = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
        path = os.environ["PATH"] + os.pathsep + os.defpath  # `git submodule` needs sed.
        environment = {**os.environ, "PATH": path}
        subprocess.run(command, cwd=self.root, env=environment, check=True, capture_output=True)

    def repository(self, name, *options):
        self.git("init", *options, name)
        self.git("-C", name, "commit", "--allow-empty", "-m", "Start")
        return self.root / name

    def sql(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.file, timeout=PATIENCE)) as db, db:
            return db.execute(statement, values).fetchall()

    def stored(self, columns="text"):
        rows = self.sql(f"SELECT {columns} FROM entries ORDER BY id") if self.file.exists() else []
        return rows if "," in columns else [row[0] for row in rows]

    def add(
        self, *texts, kind="done", project=None, ms=None, step=None, agent="claude", worktree=None
    ):
        """Put entries in the journal directly, with any kind and time."""
        where, ms = str(project or self.project), ms or progress.now_ms()
        rows = [(where, ms, kind, text, step, agent, worktree) for text in texts]
        with self.journal.database.transaction(write=True) as db:
            db.executemany("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", rows)

    def visit(self, project=None):
        where = str(project or self.project)
        self.journal.end_visit(where, self.journal.summary(where).newest_id)

    @contextlib.contextmanager
    def locked(self):
        with contextlib.closing(sqlite3.connect(self.file, timeout=PATIENCE)) as db:
            db.execute("BEGIN EXCLUSIVE")
            yield

    def eventually(self, check):
        deadline = time.monotonic() + PATIENCE
        while not check():
            self.assertLess(time.monotonic(), deadline, "it did not happen")
            time.sleep(0.01)


def random_texts(pieces, count, longest):
    chance = random.Random(2027)
    for _ in range(count):
        yield "".join(chance.choices(pieces, k=chance.randrange(longest)))


# === Entries =====================================================================================

FAMILY = "\U0001f468\u200d\U0001f469\u200d\U0001f467"
# Put together here, so that no scanner takes this file for a leak.
TOKENS = [
    "sk-" + "a1B2" * 12,
    "sk-proj-" + "a1_-" * 20 + "z",
    "sk-ant-api03-" + "Zz09" * 23,
    "ghp_" + "a1B2" * 9,
    "github_pat_" + "A1_b" * 20,
    "glpat-" + "a1B-" * 5,
    "AKIA" + "A1B2" * 4,
    "AIza" + "a1B2_" * 7,
    "xoxb-" + "1234567890-" * 2 + "aB" * 12,
    "sk_live_" + "a1B2" * 6,
    "eyJ" + "hbGciOiJI.eyJ" + "zdWIiOiIx.SflKxwRJ_SMe",
]


class EntryTests(unittest.TestCase):
    def refusal(self, **arguments):
        with self.assertRaises(progress.ProgressError) as caught:
            progress.check_report({"type": "done", "text": "Fine.", **arguments})
        return str(caught.exception)

    def test_sloppy_reports_mean_the_same(self):
        for arguments in (
            {"type": "DONE", "text": "It  works.\r\n"},
            {"type": " done ", "text": "It\tworks.", "step": None},
            {"type": "done", "text": "It\u00a0works.", "step": " ", "wait_for_previous": True},
        ):
            self.assertEqual(progress.check_report(arguments), ("done", "It works.", ""))

    def test_refusals_say_what_to_change(self):
        self.assertIn("`intent:` line", self.refusal(type="Intent"))
        self.assertIn('"done" or "blocked"', self.refusal(type=["done"]))
        self.assertIn("text is empty", self.refusal(text=" \x1b[0m\x00 "))
        self.assertIn("text is empty", self.refusal(text=None))
        self.assertIn("step must be a string", self.refusal(step=3))
        self.assertRegex(self.refusal(text="x" * 501), "text has 501 .* 500")
        self.assertRegex(self.refusal(step="x" * 81), "step has 81 .* 80")

    def test_text_is_cleaned_then_measured_then_redacted(self):
        report = {"type": "done", "text": "\x1b[1m " + "😀" * 500, "step": TOKENS[0]}
        self.assertEqual(progress.check_report(report), ("done", "😀" * 500, "[redacted]"))
        self.assertIn("501", self.refusal(text="x" * 449 + " " + TOKENS[0]))

    def test_cleaning_drops_only_what_a_terminal_acts_on(self):
        for text, cleaned in {
            "\x1b[31mred\x1b[0m \x9b2Jx\x1bc": "red x",
            "a\x1b]0;title\x07b\x1b]8;;http://x\x1b\\c": "abc",
            "a\u202eb\u2066c\x7f\x00": "abc",
            "lone \ud83d": "lone \ufffd",
            f"{FAMILY} ❤\ufe0f 漢字 می\u200cشود": f"{FAMILY} ❤\ufe0f 漢字 می\u200cشود",
        }.items():
            self.assertEqual(progress.clean(text), cleaned)

    def test_credentials_are_hidden(self):
        for token in TOKENS:
            self.assertEqual(progress.redact(f"KEY={token}, set."), "KEY=[redacted], set.")
            self.assertEqual(progress.redact(f"鍵{token}です"), "鍵[redacted]です")
        for text, hidden in {
            "Sent Bearer " + "f3A9x" * 6 + ".": "Sent Bearer [redacted].",
            "bearer " + "x" * 32: "bearer [redacted]",
            "postgres://app:p@ss#1@db/x": "postgres://app:[redacted]@db/x",
            "mysql://app:2024#x;y@db and ftp://u:ab/c+d@h/x": "mysql://app:[redacted]@db and ftp://u:[redacted]@h/x",
            "Bearer " + "AAAAAMLhe0%2BuSe" * 3: "Bearer [redacted]",
            "redis://:1234@cache": "redis://:[redacted]@cache",
        }.items():
            self.assertEqual(progress.redact(text), hidden)

    def test_what_only_resembles_a_credential_stays(self):
        for text in (
            "the bearer token expired",
            "docs/sk-admin-dashboard-migration-notes.md, bearer src/api/v2/oauth2_middleware.py",
            "http://[::1]:80/a@b http://localhost:PORT/@vite/client",
            "Bearer authentication/authorization in bearer src/auth/oauth2_handler.py",
            "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
            "550e8400-e29b-41d4-a716-446655440000",
            "ta" + TOKENS[0],
            "sk-learn-compatible-estimator-wrapper ghp_short AKIA123",
            "http://localhost:8080/a@b http://localhost:3000?to=a@b.c ssh://git@host:22/x",
        ):
            self.assertEqual(progress.redact(text), text)

    def test_any_text_comes_out_safe_and_stays_as_it_is(self):
        pieces = [*"\x1b[]m;\x07\x9b\x9d\x00\r\n\t \u202e\udc80\\aé漢", "Bearer ", "://", *TOKENS]
        for text in random_texts(pieces, 3000, 12):
            cleaned = progress.clean(text)
            self.assertNotRegex(cleaned, "[\x00-\x1f\x7f-\x9f\u202e\udc80]|  |^ | $")
            self.assertEqual(progress.clean(cleaned), cleaned)
            for token in TOKENS:
                self.assertNotIn(f" {token} ", progress.redact(f"{cleaned} {token} {cleaned}"))

    def test_no_pattern_is_quadratic(self):
        # No clock is needed: at this length, a quadratic pattern would run for hours.
        for unit in (
            "eyJ-",
            "eyJaaaaaaaaa.",
            "://a:",
            "a:",
            "bearer ",
            ".",
            "\x1b]",
            "\x1b[1",
            "\x9d",
            "sk-",
            " ",
        ):
            for start in ("://", "Bearer "):
                text = start + unit * (300_000 // len(unit)) + "\t end"
                self.assertTrue(progress.redact(progress.clean(text)).endswith("nd"))

    def test_one_agent_has_one_name(self):
        for names, name in {
            (None, "Claude-Code"): "claude",
            (" ", "codex-mcp-client"): "codex",
            ("gemini-cli-mcp-client",): "gemini",
            ("Aider\x1b[0m", "claude-code"): "aider",
            (None, 7): "agent",
            (TOKENS[6],): "[redacted]",
        }.items():
            self.assertEqual(progress.agent_name(*names), name)


# === Projects ====================================================================================


class ProjectTests(Scratch):
    def check(self, folder, project, worktree=""):
        """The answer is the same with git and without it."""
        for path in (os.environ["PATH"], str(self.root / "nowhere")):
            with mock.patch.dict(os.environ, PATH=path):
                found = progress.find_project(str(self.root / folder))
            self.assertEqual((found.path, found.worktree), (str(self.root / project), worktree))

    def test_anywhere_in_a_repository(self):
        self.git("init", "app")
        (self.root / "link").symlink_to(self.folder("app/src/deep"))
        for folder in ("app", "app/src/deep", "app/.git", "app/.git/refs", "link"):
            self.check(folder, "app")

    def test_linked_worktrees(self):
        self.repository("app")
        self.git("-C", "app", "worktree", "add", "trees/inner")
        self.git("-C", "app", "worktree", "add", "../outer")
        self.folder("outer/src")
        self.check("app/trees/inner", "app", "inner")
        self.check("outer/src", "app", "outer")
        (self.root / "outer").rename(self.root / "moved")
        self.check("moved", "app", "moved")

    def test_bare_repositories(self):
        self.repository("origin")
        for bare, worktree, project in (("a.git", "one", "a.git"), ("b/.bare", "b/main", "b")):
            self.git("clone", "--bare", "origin", bare)
            self.git("-C", bare, "worktree", "add", "--detach", self.root / worktree)
            self.check(bare, project)
            self.check(worktree, project, Path(worktree).name)

    def test_submodules(self):
        self.repository("lib")
        self.repository("app")
        self.git("-C", "app", "submodule", "add", "../lib", "third #party/lib")
        self.git("-C", "app", "commit", "-m", "Add lib")
        self.git("-C", "app/third #party/lib", "worktree", "add", self.root / "lib-fix")
        self.git("clone", "app", "clone")  # Here the submodule has no main checkout yet.
        for parent in ("app", "clone"):
            self.git("-C", parent, "worktree", "add", f"../{parent}-fix")
            self.git("-C", f"{parent}-fix", "submodule", "update", "--init")
            self.check(
                f"{parent}-fix/third #party/lib", f"{parent}/third #party/lib", f"{parent}-fix"
            )
        self.check("app/third #party/lib", "app/third #party/lib")
        self.check("lib-fix", "app/third #party/lib", "lib-fix")

    def test_separate_git_directory(self):
        self.repository("app", "--separate-git-dir", "store")
        self.git("-C", "app", "worktree", "add", "../fix")
        self.check("app", "store")
        self.check("fix", "store", "fix")

    def test_outside_a_repository(self):
        self.folder("sandbox/.git")
        self.folder("sandbox/notes")
        self.check("sandbox/notes", "sandbox/notes")

    def test_inherited_git_variables_change_nothing(self):
        other = self.repository("other")
        self.git("init", "app")
        self.folder("app/src")
        os.environ.update(GIT_DIR=str(other / ".git"), GIT_WORK_TREE=str(other))
        self.check("app/src", "app")

    @unittest.skipUnless(os.geteuid() == 0, "only root can give a folder away")
    def test_a_repository_of_another_owner(self):
        os.chown(self.repository("app"), 12345, 12345)
        self.folder("app/src")
        self.check("app/src", "app")

    def test_odd_folder_names(self):
        self.git("init", "two\nlines \x1b[2J")
        self.check(self.folder("two\nlines \x1b[2J/src"), "two\nlines \x1b[2J")
        self.ok("report", "done", "x", cwd=self.root / "two\nlines \x1b[2J")
        self.assertRegex(self.ok("projects"), r"/two lines \n\Z")

    @unittest.skipUnless(sys.platform == "linux", "other systems refuse such names")
    def test_a_folder_name_that_is_not_utf8(self):
        folder = self.folder(os.fsdecode(b"caf\xe9"))
        self.ok("report", "done", "x", cwd=folder)
        self.assertEqual(self.ok("count", cwd=folder), "1\n")

    def test_a_project_whose_folder_is_gone_stays_readable(self):
        self.add("Kept.", project=self.root / "gone")
        self.assertIn("Kept.", self.ok("list", "-C", self.root / "gone"))
        self.fails("not a folder", "list", "-C", self.root / "typo")
        self.fails("not a folder", "report", "done", "x", "-C", self.root / "gone")


# === Journal =====================================================================================


class JournalTests(Scratch):
    def test_where_the_journal_lives(self):
        both = {"PROGRESS_HOME": str(self.root / "a"), "XDG_CONFIG_HOME": str(self.root / "b")}
        for arguments, variables, folder in (
            (["--home", "../../c ?%41"], both, "c ?%41"),
            ([], both, "a"),
            ([], {**both, "PROGRESS_HOME": "relative"}, "b/progress"),
            ([], {"PROGRESS_HOME": "", "XDG_CONFIG_HOME": "x"}, "home/.config/progress"),
        ):
            self.assertEqual(
                self.ok(*arguments, "report", "done", "x", env=variables), '{"id": 1}\n'
            )
            self.assertEqual(os.listdir(self.root / folder), ["progress.sqlite3"])
        modes = [path.stat().st_mode & 0o777 for path in (self.data.parent, self.data, self.file)]
        self.assertEqual(modes, [0o700, 0o700, 0o600])
        self.assertEqual(os.listdir(self.project), [])

    def test_reading_creates_nothing(self):
        outputs = [self.ok(*command) for command in ([], ["list"], ["count"], ["projects"])]
        self.assertEqual(outputs, ["", "", "0\n", ""])
        self.assertIn(str(self.file), self.ok("status"))
        self.fails("no entry 1", "delete", "1")
        self.fails("text is empty", "report", "done", "")
        self.assertEqual(os.listdir(self.home), ["shop"])

    def test_an_entry_cannot_change_and_an_id_is_never_reused(self):
        self.add("One.", "Two.")
        with self.assertRaisesRegex(sqlite3.IntegrityError, "cannot be changed"):
            self.sql("UPDATE entries SET text = 'Other.'")
        self.ok("delete", "2")
        self.assertEqual(self.ok("report", "done", "'); DROP TABLE entries; --"), '{"id": 3}\n')
        self.assertEqual(self.stored(), ["One.", "'); DROP TABLE entries; --"])

    def test_writes_are_durable(self):
        self.add("One.")
        settings = [
            self.journal.query(f"PRAGMA {name}")[0][0]
            for name in ("synchronous", "fullfsync", "journal_mode")
        ]
        self.assertEqual(settings, [3, 1, "delete"])

    def test_deleted_text_is_in_no_file(self):
        chance = random.Random(1)
        self.add(*(f"secret-{n}-" + "x" * chance.randrange(400) for n in range(1, 1001)))
        doomed = chance.sample(range(1, 1001), 900)
        for start in range(0, 900, 100):
            self.journal.delete(str(self.project), doomed[start : start + 100])
        left = b"".join(path.read_bytes() for path in self.data.iterdir())
        self.assertEqual([n for n in doomed if b"secret-%d-" % n in left], [])
        self.assertEqual(left.count(b"secret-"), 100)

    def test_a_file_that_we_cannot_use_is_named_and_left_alone(self):
        def refused(words):
            before = self.file.read_bytes()
            for command in (["list"], ["report", "done", "x"], ["off"]):
                self.fails(f"{self.file} {words}", *command)
            self.assertEqual(self.file.read_bytes(), before)

        self.add("One.")
        self.sql("PRAGMA user_version = 2")
        refused("has format 2, newer")
        self.file.write_bytes(b"not a database" * 100)
        refused("is damaged")
        self.file.unlink()
        self.sql("CREATE TABLE recipes(name)")
        refused("is not a Progress journal")
        self.fails("permissions", "list", "--home", self.file)

    def test_the_counts_always_agree_with_the_entries(self):
        chance, projects, seen = random.Random(2), ["/a", "/b"], {"/a": 0, "/b": 0}
        self.add("First.", project="/a")
        for _ in range(150):
            project, ids = chance.choice(projects), self.stored("id") or [0]
            action = chance.choice(["done", "blocked", "intent", "delete", "visit"])
            if action == "delete":
                self.sql("DELETE FROM entries WHERE id = ?", chance.choice(ids))
            elif action != "visit":
                self.add("x", kind=action, project=project)
            elif self.journal.summaries(project):
                drawn = chance.choice(ids)
                self.journal.end_visit(project, drawn)
                seen[project] = max(seen[project], drawn)
            rows = self.sql(
                "SELECT kind FROM entries WHERE project = ? AND id > ?", project, seen[project]
            )
            summary = self.journal.summary(project)
            self.assertEqual(
                (summary.new, summary.new_blocked), (len(rows), rows.count(("blocked",)))
            )


# === MCP server ==================================================================================

META = "io.modelcontextprotocol/"
REPORT = {
    "type": "done",
    "text": "OpenRouter applications can now be identified.",
    "step": "Shadow AI Detection",
}


def request(method, request_id=1, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def stateless(client="claude-code", version="2026-07-28"):
    return {
        META + "protocolVersion": version,
        META + "clientCapabilities": {},
        META + "clientInfo": {"name": client, "version": "1"},
    }


class Client:
    """Talks to a real server over its pipes."""

    def __init__(self, test, *arguments, **options):
        self.process = test.start("serve", *arguments, bufsize=0, **options)
        self.lines = queue.Queue()
        listener = threading.Thread(target=self.listen, daemon=True)
        listener.start()
        test.addCleanup(listener.join)
        test.addCleanup(self.process.kill)

    def listen(self):
        with open(self.process.stdout.fileno(), "rb", closefd=False) as stream:
            for line in stream:
                self.lines.put(line)

    def send(self, message):
        data = message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n"
        self.process.stdin.write(data)

    def receive(self):
        return json.loads(self.lines.get(timeout=PATIENCE))

    def ask(self, message):
        self.send(message)
        return self.receive()

    def result(self, method, **params):
        return self.ask(request(method, **params))["result"]

    def initialize(self, client="opencode", version="2025-06-18"):
        return self.result(
            "initialize", protocolVersion=version, capabilities={}, clientInfo={"name": client}
        )

    def report(self, arguments=REPORT, **params):
        result = self.result("tools/call", name="progress", arguments=arguments, **params)
        return result["isError"], result["content"][0]["text"]


class ServerTests(Scratch):
    def test_the_handshake_echoes_a_known_version(self):
        client = Client(self)
        for version in ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28", None):
            result = client.initialize(version=version)
            self.assertEqual(result["protocolVersion"], min(version or "3", "2025-11-25"))
        self.assertEqual(result["capabilities"], {"tools": {"listChanged": True}})
        self.assertEqual(client.ask(request("ping", 0)), {"jsonrpc": "2.0", "id": 0, "result": {}})
        tools = client.ask({"jsonrpc": "2.0", "id": "x", "method": "tools/list"})["result"]["tools"]
        self.assertEqual(list(tools[0]["inputSchema"]["properties"]), ["type", "text", "step"])
        self.assertLessEqual(len(json.dumps(tools)) + len(json.dumps(result["instructions"])), 1500)
        self.assertLessEqual(len(result["instructions"].splitlines()[0]), 200)
        self.assertFalse(self.data.exists())

    def test_every_report_appends_and_a_refusal_stores_nothing(self):
        client = Client(self, env={"LC_ALL": "C"})
        client.initialize("gemini-cli-mcp-client")
        self.assertEqual(
            [client.report(), client.report()], [(False, '{"id": 1}'), (False, '{"id": 2}')]
        )
        for change in ({"type": "intent"}, {"text": ""}, {"text": "x" * 501}, {"step": "x" * 81}):
            refused, words = client.report({**REPORT, **change})
            self.assertTrue(refused)
            self.assertIn(f"Not recorded: {next(iter(change))} ", words)
        call = request(
            "tools/call",
            name="progress",
            arguments={"type": "blocked", "text": "漢😀", "agent": "x"},
        )
        client.ask(json.dumps(call, ensure_ascii=False).encode() + b"\r\n")
        self.assertEqual(
            self.stored("kind, text, step, agent"),
            [(*REPORT.values(), "gemini")] * 2 + [("blocked", "漢😀", None, "gemini")],
        )

    def test_requests_that_name_their_version_need_no_handshake(self):
        client, meta = Client(self), stateless()
        found = client.result("server/discover", _meta=meta)
        self.assertEqual(found["supportedVersions"], ["2026-07-28"])
        for result in (found, client.result("tools/list", _meta=meta)):
            self.assertEqual(
                [result[key] for key in ("resultType", "ttlMs", "cacheScope")],
                ["complete", 0, "private"],
            )
        client.report(_meta=meta)
        del meta[META + "clientInfo"]
        client.report(_meta=meta)
        self.assertEqual(self.stored("agent"), ["claude", "agent"])
        del meta[META + "clientCapabilities"]
        self.assertEqual(client.ask(request("tools/list", _meta=meta))["error"]["code"], -32602)
        error = client.ask(request("tools/list", _meta=stateless(version="2099-01-01")))["error"]
        self.assertEqual(
            (error["code"], error["data"]),
            (-32022, {"supported": ["2026-07-28"], "requested": "2099-01-01"}),
        )

    def test_bad_requests_get_their_code_and_the_next_one_is_served(self):
        client = Client(self)
        for message, code, address in (
            (b"{nope\n", -32700, {}),
            (b'"\xff"\n', -32700, {}),
            (b"[" * 200_000 + b"\n", -32600, {}),
            (b" " * 2**20 + b"{}\n", -32600, {}),
            (7, -32600, {}),
            ([], -32600, {}),
            ([request("ping")] * 101, -32600, {}),
            (request("ping", None), -32600, {}),
            (request("ping", True), -32600, {}),
            ({"id": 3, "method": "ping"}, -32600, {"id": 3}),
            ({**request("ping"), "params": 3}, -32600, {"id": 1}),
            (request("resources/list"), -32601, {"id": 1}),
            (request("tools/call", name="other"), -32602, {"id": 1}),
        ):
            reply = client.ask(message)
            self.assertEqual(reply.pop("error")["code"], code)
            self.assertEqual(reply, {"jsonrpc": "2.0", **address})
        self.assertEqual(client.report(), (False, '{"id": 1}'))

    def test_notifications_get_no_reply_and_batches_get_one(self):
        client = Client(self)
        notification = {
            "jsonrpc": "2.0",
            "method": "notifications/cancelled",
            "params": {"requestId": [1]},
        }
        for silent in (
            notification,
            [notification],
            b"\r\n",
            {"jsonrpc": "2.0", "id": 9, "result": {}},
        ):
            client.send(silent)
        replies = client.ask([request("ping", "a"), notification, 5])
        self.assertEqual(
            [(reply.get("id"), "error" in reply) for reply in replies], [("a", False), (None, True)]
        )

    def test_any_request_gets_a_well_formed_answer(self):
        chance = random.Random(3)
        server = progress.Server(str(self.data), str(self.project), None)
        self.addCleanup(server.journal.database.close)
        self.addCleanup(server.switches.database.close)
        odd = [None, True, -1, 1.5, "", "\ud800", [], [[]], {}, {"name": {}}]

        def spoil(value):
            if chance.random() < 0.07:
                return chance.choice(odd)
            if isinstance(value, dict):
                return {key: spoil(item) for key, item in value.items() if chance.random() > 0.05}
            return value

        methods = [
            "initialize",
            "tools/list",
            "tools/call",
            "server/discover",
            "subscriptions/listen",
            "notifications/cancelled",
        ]
        params = {
            "name": "progress",
            "arguments": REPORT,
            "notifications": {},
            "protocolVersion": "1",
            "clientInfo": {"name": "x"},
        }
        receipts = 0
        for _ in range(2000):
            message = request(
                chance.choice(methods), **params, _meta=chance.choice([stateless(), {}])
            )
            line = json.dumps(spoil(message)).encode()
            line = line[: chance.randrange(len(line))] if chance.random() < 0.1 else line
            for answer in server.answer(line):
                for reply in answer if isinstance(answer, list) else [answer]:
                    self.assertEqual(len(reply.keys() & {"result", "error", "method"}), 1)
                    self.assertIn(type(reply.get("id", 0)), (int, str))
                    receipts += reply.get("result", {}).get("isError") is False
        self.assertEqual(len(self.stored()), receipts)
        self.assertGreater(receipts, 20)

    def test_switches_reach_running_servers(self):
        claude, codex = Client(self), Client(self)
        wanted = {"toolsListChanged": True, "promptsListChanged": True}
        stream = {"_meta": {META + "subscriptionId": "s"}}
        opened = claude.ask(
            request("subscriptions/listen", "s", notifications=wanted, _meta=stateless())
        )
        self.assertEqual(opened["params"], {**stream, "notifications": {"toolsListChanged": True}})
        claude.ask(request("subscriptions/listen", "deaf", notifications={}, _meta=stateless()))
        codex.initialize("codex-mcp-client")
        changed = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}

        def tools():
            lists = claude.result("tools/list", _meta=stateless()), codex.result("tools/list")
            return [len(result["tools"]) for result in lists]

        self.ok("off", "Claude")
        self.assertEqual(claude.receive(), {**changed, "params": stream})
        self.assertEqual(tools(), [0, 1])
        self.assertIn("Do not retry", claude.report(_meta=stateless())[1])
        self.assertNotIn("instructions", claude.result("server/discover", _meta=stateless()))
        self.ok("off")
        self.ok("on", "claude")
        self.assertEqual(codex.receive(), changed)
        self.assertEqual(tools(), [0, 0])
        claude.send(
            {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "s"}}
        )
        self.ok("on")
        self.assertEqual(codex.receive(), changed)
        time.sleep(0.6)
        self.assertEqual(tools(), [1, 1])
        self.assertEqual(self.stored(), [])

    def test_the_project_is_where_the_server_started(self):
        repository = self.repository("app")
        self.git("-C", "app", "worktree", "add", "../fix-tax")
        client = Client(self, "--agent", "Mine", cwd=self.root / "fix-tax")
        client.initialize()
        self.git("-C", "app", "worktree", "remove", "../fix-tax")
        client.report()
        self.assertEqual(
            self.stored("project, agent, worktree"), [(str(repository), "mine", "fix-tax")]
        )

    def test_a_server_without_a_project_names_the_option(self):
        for arguments, cwd in (([], "/"), ([], self.home), (["-C", "${workspaceFolder}"], None)):
            client = Client(self, *arguments, cwd=cwd)
            self.assertIn("capabilities", client.initialize())
            self.assertRegex(client.report()[1], "Not recorded: .* -C ")
        self.assertEqual(Client(self, "-C", ".", cwd=self.home).report(), (False, '{"id": 1}'))

    def test_the_server_ends_quietly(self):
        ping = json.dumps(request("ping")).encode() + b"\n"
        for end in (
            lambda server: server.stdin.close(),
            lambda server: server.send_signal(signal.SIGINT),
            lambda server: server.terminate(),
            lambda server: (server.stdout.close(), server.stdin.write(ping)),
        ):
            server = self.start("serve", bufsize=0)
            server.stdin.write(ping)
            server.stdout.readline()
            end(server)
            self.assertEqual((server.wait(PATIENCE), server.stderr.read()), (0, b""))


class FaultTests(Scratch):
    def test_64_servers_at_once_on_a_new_journal(self):
        clients = [Client(self) for _ in range(64)]
        for number, client in enumerate(clients):
            for turn in range(3):
                arguments = {"type": "done", "text": f"{number}.{turn}"}
                client.send(
                    request("tools/call", arguments["text"], name="progress", arguments=arguments)
                )
        replies = [client.receive() for client in clients for _ in range(3)]
        receipts = [(json.loads(r["result"]["content"][0]["text"])["id"], r["id"]) for r in replies]
        self.assertEqual(sorted(receipts), self.stored("id, text"))

    def test_every_receipt_survives_kill_9(self):
        chance, receipts = random.Random(4), set()
        for _ in range(8):
            client = Client(self)
            client.send(
                b"%s\n"
                % json.dumps(request("tools/call", name="progress", arguments=REPORT)).encode()
                * 200
            )
            replies = [client.receive()]
            time.sleep(chance.random() / 50)
            client.process.kill()
            client.process.wait()
            self.assertRegex(self.ok("count"), r"\d+")  # A reader rolls the torn write back.
            replies += [client.receive() for _ in range(client.lines.qsize())]
            receipts |= {json.loads(r["result"]["content"][0]["text"])["id"] for r in replies}
        self.assertLessEqual(receipts, set(self.stored("id")))
        self.assertEqual(self.sql("PRAGMA integrity_check"), [("ok",)])
        self.assertEqual(self.ok("count"), f"{len(self.stored())}\n")

    @unittest.skipUnless(hasattr(resource, "prlimit"), "needs Linux to limit another process")
    def test_a_full_disk_and_then_room_again(self):
        client, report = Client(self), {"type": "done", "text": "x" * 500}
        client.report(report)
        limits = resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(
            client.process.pid, resource.RLIMIT_FSIZE, (self.file.stat().st_size, limits[1])
        )
        answers = [client.report(report) for _ in range(20)]
        self.assertIn("free some disk space", answers[-1][1])
        resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, limits)
        self.assertFalse(client.report(report)[0])
        self.assertEqual(len(self.stored()), 2 + sum(not refused for refused, _ in answers))
        self.assertEqual(self.sql("PRAGMA integrity_check"), [("ok",)])

    def test_a_server_follows_the_journal_when_it_is_removed_or_replaced(self):
        client, aside = Client(self), self.root / "aside"
        client.report()
        client.report()
        self.file.rename(aside)
        before = aside.read_bytes()
        self.assertEqual(client.report(), (False, '{"id": 1}'))
        self.assertEqual(aside.read_bytes(), before)
        aside.replace(self.file)
        self.assertEqual(client.report(), (False, '{"id": 3}'))
        shutil.rmtree(self.data)
        self.assertEqual(client.report(), (False, '{"id": 1}'))

    def test_a_server_notices_a_twin_copied_over_the_journal(self):
        self.ok("report", "done", "The twin's.", "--home", self.root / "twin")
        client = Client(self)
        client.report()
        time.sleep(0.02)  # File times tick coarsely.
        shutil.copyfile(self.root / "twin/progress.sqlite3", self.file)
        client.report()
        self.assertEqual(self.stored(), ["The twin's.", REPORT["text"]])

    def test_a_server_outlives_a_damaged_or_newer_journal(self):
        client = Client(self)
        client.report()
        good = self.file.read_bytes()
        self.sql("PRAGMA user_version = 9")
        self.assertIn("upgrade Progress", client.report()[1])
        self.file.write_bytes(b"garbage" * 999)
        self.assertIn("is damaged", client.report()[1])
        self.assertEqual(len(client.result("tools/list")["tools"]), 1)
        self.file.write_bytes(good)
        self.assertEqual(client.report(), (False, '{"id": 2}'))

    def test_a_server_outlives_a_journal_that_it_cannot_write(self):
        self.data.parent.write_text("A file, where the folder should be.")
        client = Client(self)
        self.assertIn("permissions", client.report()[1])
        self.data.parent.unlink()
        self.assertEqual(client.report(), (False, '{"id": 1}'))

    def test_a_report_waits_for_a_lock(self):
        client = Client(self)
        client.report()
        with self.locked():
            client.send(request("tools/call", name="progress", arguments=REPORT))
            time.sleep(0.3)
        self.assertFalse(client.receive()["result"]["isError"])

    def test_a_wait_for_a_lock_can_be_ended(self):
        client = Client(self)
        client.report()
        with self.locked():
            client.send(request("tools/call", name="progress", arguments=REPORT))
            count = self.start("count")
            time.sleep(0.5)
            client.process.terminate()
            count.send_signal(signal.SIGINT)
            self.assertEqual(
                (client.process.wait(15), count.communicate(timeout=15)), (0, (b"", b""))
            )

    def test_a_list_stalled_in_a_pager_holds_no_lock(self):
        self.add(*["x" * 400] * 3000)
        listing = self.start("list")
        listing.stdout.readline()
        self.assertEqual(self.ok("report", "done", "Meanwhile."), '{"id": 3001}\n')
        listing.stdout.close()
        self.assertEqual((listing.wait(PATIENCE), listing.stderr.read()), (0, b""))

    def test_a_200_mb_line_is_refused_in_bounded_memory(self):
        client = Client(self)
        for _ in range(200):
            client.send(b"x" * 2**20)
        self.assertEqual(client.ask(b"\n")["error"]["code"], -32600)
        self.assertEqual(client.report(), (False, '{"id": 1}'))
        if sys.platform == "linux":
            status = Path(f"/proc/{client.process.pid}/status").read_text()
            self.assertLess(int(status.split("VmHWM:")[1].split()[0]), 50_000)


# === Markers =====================================================================================


def markers(text):
    return list(progress.MarkerParser().feed(text))


class MarkerTests(unittest.TestCase):
    def test_markers_as_models_write_them(self):
        for line in (
            "intent: Fix it (Parser)",
            "   INTENT:  Fix it (Parser) \r",
            "● intent: Fix it (Parser)",
            "⏺\ufe0f Intent:\tFix it (Parser)",
            "**intent:** Fix it (Parser)",
            "__Intent__: Fix it (Parser)",
            "**intent: Fix it (Parser)**",
            "*intent: Fix it* (Parser)",
            "`intent: Fix it (Parser)`",
            "**`intent:`** Fix it (Parser)",
            "```intent: Fix it (Parser)```",
            "\x1b[1;32mintent\x1b[0m: Fix it (Parser)\x1b[K",
            "working 40%\rintent: Fix\rintent: Fix it (Parser)\r",
        ):
            self.assertEqual(markers(f"Before.\n{line}\nAfter."), [("Fix it", "Parser")], line)

    def test_what_is_not_a_marker(self):
        for text in (
            "My intent: fix it",
            "    intent: indented code",
            "intent:nospace",
            "intent: ",
            "> intent: quoted",
            "- intent: listed",
            "* intent: listed",
            "1. intent: listed",
            "intent: <what> (<step>)",
            "`intent: <what you are starting>`",
            "intent: ... (Parser)",
            "`intent: x` is the line to write",
            "```\nintent: fenced\n```",
            "~~~~ yaml\n~~~\n```\nintent: fenced\n~~~~",
            "```\r\nintent: never closed\r\n",
        ):
            self.assertEqual(markers(text), [], text)

    def test_a_marker_after_a_fence_counts(self):
        for fence in (
            "```md\n1. ```\nintent: quoted\n```",
            "```py\nx\n```",
            "- ```\n  x\n  ```",
            "```\r\nx\r\n````  \r",
        ):
            self.assertEqual(markers(fence + "\nintent: Go"), [("Go", "")])

    def test_only_a_final_short_label_is_the_step(self):
        for text, expected in {
            "Fix parse()": ("Fix parse()", ""),
            "Plot f(x)": ("Plot f(x)", ""),
            "Accept the empty tuple ()": ("Accept the empty tuple ()", ""),
            "Fix (some) bugs": ("Fix (some) bugs", ""),
            "Fix <div> (the parse() bug)": ("Fix <div>", "the parse() bug"),
            "Rename `a_b` to `c`": ("Rename `a_b` to `c`", ""),
            "Fix it (<step>)": ("Fix it", ""),
            f"Fix ({'x' * 80})": ("Fix", "x" * 80),
            f"Fix ({'x' * 81})": (f"Fix ({'x' * 81})", ""),
        }.items():
            self.assertEqual(markers("intent: " + text), [expected])

    def test_a_long_text_is_cut_after_redaction(self):
        text = f"intent: {'x' * 480} {TOKENS[0]} {'y' * 50} ({TOKENS[3]})"
        self.assertEqual(markers(text), [(f"{'x' * 480} [redacted] {'y' * 7}…", "[redacted]")])

    def test_any_stream_gives_the_same_markers_however_it_is_cut(self):
        pieces = [
            "\nintent: ",
            "Intent:",
            "\n",
            "\r",
            "\n```",
            "~~~",
            "**",
            "`",
            " (",
            ")",
            "é漢",
            "go ",
            "\x1b[1m",
            "● ",
        ]
        chance, total = random.Random(5), 0
        for text in random_texts(pieces, 2000, 25):
            data, size, parser = text.encode(), chance.randint(1, 9), progress.MarkerParser()
            chunks = [data[start : start + size] for start in range(0, len(data), size)]
            found = [
                marker for lines in progress.whole_lines(chunks) for marker in parser.feed(lines)
            ]
            self.assertEqual(found, markers(text))
            self.assertTrue(all(words and words.isprintable() for words, _ in found))
            total += len(found)
        self.assertGreater(total, 300)

    def test_no_pattern_is_quadratic(self):
        for unit in ("`", "~", "\r", " (", "<", "*", "\r```x", " ", "\rintent: <"):
            for start in ("intent: x", "**intent: ", "```"):
                self.assertLessEqual(len(markers(start + unit * (500_000 // len(unit)) + "`")), 1)


# === Intents =====================================================================================


def record(agent, text, key, ms=None):
    """Return what an agent's transcript holds for a message of its own."""
    moment = datetime.fromtimestamp((ms or progress.now_ms()) / 1000, timezone.utc)
    item = {"type": "AgentMessage", "id": key, "content": [{"type": "Text", "text": text}]}
    return {
        "timestamp": moment.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        **{
            "claude": {
                "type": "assistant",
                "uuid": key,
                "message": {"content": [{"type": "text", "text": text}]},
            },
            "codex": {"type": "event_msg", "payload": {"type": "item_completed", "item": item}},
            "gemini": {"type": "gemini", "id": key, "content": text},
            "opencode": {"id": key, "text": text},
        }[agent],
    }


class HookTests(Scratch):
    def setUp(self):
        super().setUp()
        self.transcript = self.root / "transcript.jsonl"
        self.journal.start_afresh("nobody")

    def write(self, *records):
        with self.transcript.open("a") as file:
            file.writelines(json.dumps(item) + "\n" for item in records)

    def payload(self, **more):
        usual = {
            "session_id": "s",
            "transcript_path": str(self.transcript),
            "cwd": str(self.project),
        }
        return json.dumps({**usual, "hook_event_name": "Stop", **more})

    def hook(self, agent="claude", env=(), **more):
        self.assertEqual(self.ok("hook", agent, input=self.payload(**more), env=env), "")

    def test_each_marker_is_filed_once_at_the_time_it_was_said(self):
        for agent in ("claude", "codex", "gemini", "opencode"):
            ms = progress.now_ms()
            first = record(agent, "intent: Fix it (Parser)\nintent: Test it", "a", ms)
            again = record(agent, "intent: Test it", "b", ms + 1)
            for records in ([first], [first, again], []):
                self.write(*records)
                self.hook(agent, records=records)
            self.assertEqual(
                self.sql("SELECT kind, text, step, created_ms FROM entries WHERE agent = ?", agent),
                [
                    ("intent", "Fix it", "Parser", ms),
                    ("intent", "Test it", None, ms),
                    ("intent", "Test it", None, ms + 1),
                ],
            )
            self.transcript.unlink()

    def test_only_the_agents_own_words_count(self):
        text = "intent: Not mine"
        claude, codex, gemini = (
            record(agent, text, "a") for agent in ("claude", "codex", "gemini")
        )
        blocks = [
            {"type": "thinking", "thinking": text},
            {"type": "tool_use", "input": {"text": text}},
        ]
        self.write(
            {**claude, "type": "user", "isCompactSummary": True, "note": "assistant"},
            {**claude, "message": {"content": blocks}},
            {**codex, "type": "response_item"},
            {**gemini, "content": [{"text": text}]},
            {**gemini, "content": "", "thoughts": [text]},
            {"role": "assistant", "message": claude["message"]},
            ["assistant", "intent"],
        )
        for agent in ("claude", "codex", "gemini"):
            self.hook(agent)
        self.assertEqual((self.stored(), os.listdir(self.data)), ([], ["progress.sqlite3"]))

    def test_a_fork_repeats_nothing_and_a_deleted_intent_stays_deleted(self):
        self.write(
            record("claude", "intent: Secret plan", "a"), record("claude", "intent: Kept", "b")
        )
        self.hook()
        self.ok("delete", "1")
        self.transcript = self.transcript.rename(self.root / "fork.jsonl")
        self.write(record("claude", "intent: Forked", "c"))
        self.hook(session_id="fork")
        self.assertEqual(self.stored(), ["Kept", "Forked"])
        self.assertNotIn(b"Secret", self.file.read_bytes())

    def test_hooks_that_run_together_keep_the_order(self):
        self.write(*(record("codex", f"intent: Task {n}", str(n)) for n in range(1500)))
        hooks = [self.start("hook", "codex") for _ in range(4)]
        for hook in hooks:
            hook.stdin.write(self.payload().encode())
            hook.stdin.close()
        self.assertEqual([hook.wait(PATIENCE) for hook in hooks], [0] * 4)
        self.assertEqual(self.stored(), [f"Task {n}" for n in range(1500)])

    def test_half_written_huge_and_rewritten_lines(self):
        line = json.dumps(record("claude", "intent: Late", "a")) + "\r\n"
        self.write(
            {"type": "user", "text": "x" * 3_000_000}, record("claude", "intent: First", "f")
        )
        for piece, expected in ((line[:40], ["First"]), (line[40:], ["First", "Late"])):
            with self.transcript.open("a", newline="") as file:
                file.write(piece)
            self.hook()
            self.assertEqual(self.stored(), expected)
        self.transcript.unlink()
        self.write(
            record("claude", "intent: Rewritten", "r"), {"type": "user", "text": "y" * 4_000_000}
        )
        self.hook()
        self.assertEqual(self.stored(), ["First", "Late", "Rewritten"])

    def test_claudes_lagging_transcript_is_waited_for(self):
        self.write({"type": "user", "message": {"content": "Go."}})
        call = {
            "type": "assistant",
            "message": {"content": [{"type": "tool_use", "id": "toolu_1"}]},
        }
        for key, more, after in (
            ("a", {"tool_use_id": "toolu_1"}, [call]),
            ("b", {"last_assistant_message": "intent: Slow"}, []),
        ):
            late = [record("claude", "intent: Slow", key), *after]
            with mock.patch(
                "time.sleep", side_effect=lambda _, late=late: self.write(*late)
            ) as sleep:
                progress.handle_hook(
                    progress.AGENTS["claude"], self.journal, json.loads(self.payload(**more))
                )
            self.assertEqual(sleep.call_count, 1)
        self.assertEqual(self.stored(), ["Slow", "Slow"])

    def test_nothing_is_waited_for_that_will_not_come(self):
        def sleeps(**more):
            payload = json.loads(self.payload(tool_use_id="toolu_1", **more))
            with mock.patch("time.sleep") as sleep:
                progress.handle_hook(progress.AGENTS["claude"], self.journal, payload)
            return sleep.called

        self.assertFalse(sleeps(last_assistant_message="intent: No transcript"))
        self.write({"role": "user", "message": "An editor's own transcript."})
        self.assertFalse(sleeps())
        self.write({"type": "user"})
        self.assertFalse(sleeps(agent_id="subagent"))
        self.assertEqual(self.stored(), [])

    def test_the_project_is_kept_from_the_first_event(self):
        repository = self.repository("app")
        self.git("-C", "app", "worktree", "add", "../fix")
        start = {"CLAUDE_PROJECT_DIR": str(self.root / "fix")}
        self.ok("off")
        self.hook(env=start)
        self.ok("on")
        self.git("-C", "app", "worktree", "remove", "../fix")
        self.write(record("claude", "intent: Here", "a"))
        self.hook(env=start)
        self.transcript = self.root / "codex.jsonl"
        self.write(record("codex", "intent: There", "a"))
        self.hook("codex", env=start)
        self.assertEqual(
            self.stored("project, worktree"), [(str(repository), "fix"), (str(self.project), None)]
        )

    def test_the_instruction_is_given_only_while_on(self):
        start = self.payload(hook_event_name="SessionStart")
        given = json.loads(self.ok("hook", "codex", input=start))["hookSpecificOutput"]
        self.assertEqual(
            given, {"hookEventName": "SessionStart", "additionalContext": progress.INSTRUCTION}
        )
        self.assertEqual(markers(progress.INSTRUCTION), [])
        self.ok("off", "codex")
        self.assertEqual(self.ok("hook", "codex", input=start), "")

    def test_nothing_said_before_the_journal_or_setup_or_on_is_filed(self):
        def said_before(*command):
            self.write(
                record("claude", f"intent: Before {command}", str(command), progress.now_ms() - 1)
            )
            self.ok(*command)
            self.hook()

        self.file.unlink()
        said_before("count")
        said_before("setup", "claude")
        for who in ([], ["claude"]):
            self.ok("off", *who)
            said_before("on", *who)
        self.assertEqual(self.stored(), [])
        said_before("setup", "Claude")  # It was wired already, and on already.
        said_before("on", "Claude")
        self.assertEqual(len(self.stored()), 2)

    def test_a_hook_is_silent_whatever_happens_and_status_tells(self):
        for arguments in (["hook"], ["hook", "claude", "--bad"], ["hook", "nobody"]):
            self.assertEqual(self.ok(*arguments), "")
        for garbage in (
            b"",
            b"[" * 99_999,
            b'{"cwd": "\\u0000", "transcript_path": [7]}',
            b"\xff\x00",
        ):
            self.assertEqual(self.ok("hook", "claude", input=garbage), "")
        self.assertIn("not a JSON object", self.ok("status"))
        good = self.file.read_bytes()
        self.file.write_bytes(b"garbage" * 999)
        self.write(record("claude", "intent: Private words", "a"))
        self.hook()
        status, out, err = self.call("status")
        self.assertEqual(status, 1)
        self.assertRegex(out, "! a hook failed at .* is damaged")
        self.assertIn("move it away", err)
        self.assertNotIn(b"Private", b"".join(path.read_bytes() for path in self.data.iterdir()))
        self.file.write_bytes(good)
        self.hook()
        self.assertEqual(self.stored(), ["Private words"])
        self.assertNotIn("!", self.ok("status"))

    def test_a_locked_journal_leaves_the_marker_to_the_next_hook(self):
        self.write(record("gemini", "intent: Later", "a"))
        with self.locked():
            self.hook("gemini")
        self.assertIn("is busy", self.ok("status"))
        self.hook("gemini")
        self.assertEqual(self.stored(), ["Later"])


class WatchTests(Scratch):
    STREAM = (
        b"\xff\x00\x1b[32mintent:\x1b[0m no\n\x1b[32mintent:\x1b[0m One (A)\r\n"
        + b"x" * 300_000
        + b"intent: no\nintent: Two"
    )

    def test_it_copies_every_byte_and_records_the_markers(self):
        self.assertEqual(
            self.start("watch", "--agent", "Aider").communicate(self.STREAM), (self.STREAM, b"")
        )
        self.assertEqual(
            self.stored("text, step, agent"), [("One", "A", "aider"), ("Two", None, "aider")]
        )
        self.ok("off", "aider")
        self.assertEqual(
            self.ok("watch", "--agent", "aider", input="intent: Off\n"), "intent: Off\n"
        )
        self.assertEqual(len(self.stored()), 2)

    def test_neither_a_missing_newline_nor_a_lock_holds_it_up(self):
        self.add("First.")
        watch = self.start("watch", bufsize=0)
        with self.locked():
            for piece in (b"intent: Held\n", b"Continue? "):
                watch.stdin.write(piece)
                self.assertEqual(watch.stdout.read(100), piece)
        self.eventually(lambda: self.stored() == ["First.", "Held"])

    def test_everything_passes_while_the_journal_is_broken(self):
        self.add("First.")
        self.file.write_bytes(b"garbage" * 999)
        watch = self.start("watch")
        out, err = watch.communicate(self.STREAM)
        self.assertEqual((watch.returncode, out), (1, self.STREAM))
        self.assertRegex(err, rb"\Aprogress: some intents were not recorded: .* damaged .*\n\Z")


# === Setup =======================================================================================

THEIR_HOOK = {"hooks": [{"type": "command", "command": "notify-send progress 2>/dev/null || true"}]}
THEIR_TOML = '''# My settings
model = "big"  # Keep this.
notes = """
[mcp_servers.progress]
command = "not a table"
"""
ratio = 1.5e3
when = 2027-01-02 10:00:00.5Z

[mcp_servers.docs]
command = 'docs'
args = [
  "--port", # Why not.
  ["]"],
]
env = { "A.B" = "c", d.e = true }

[[profiles.list]]
# The end.
'''


class SetupTests(Scratch):
    def put(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content, indent=4) + "\n"
        path.write_bytes(text.encode())
        return path

    def get(self, name):
        return json.loads((self.home / name).read_text())

    def snapshot(self, everything=False):
        return {
            path: (path.is_symlink(), path.stat().st_mode, path.is_file() and path.read_bytes())
            for path in self.home.rglob("*")
            if everything or self.data not in (path, path.parent)
        }

    def install(self, name='my bin/it\'s "progress"'):
        return [sys.executable, str(shutil.copy(progress.__file__, self.put(name, "")))]

    def live_in(self):
        settings = {
            "permissions": {"allow": [], "deny": ["Read(.env)"]},
            "hooks": {"Stop": [THEIR_HOOK]},
        }
        self.put("dotfiles/claude.json", settings).chmod(0o640)
        self.put(".claude.json", {"mcpServers": {}, "projects": {"/x": {"history": ["hi"]}}})
        (self.folder("home/.claude") / "settings.json").symlink_to("../dotfiles/claude.json")
        self.put(".codex/config.toml", THEIR_TOML).chmod(0o644)
        self.put(".gemini/settings.json", "{ // With a comment.\n}")
        self.put(".config/opencode/plugins/theirs.js", "export const x = 1;")

    def test_twice_and_then_remove_leaves_a_lived_in_home_as_it_was(self):
        self.live_in()
        program = self.install()
        before = self.snapshot(everything=True)
        self.assertIn(
            "would set server in ~/.codex/config.toml",
            self.ok("setup", "--dry-run", program=program),
        )
        self.assertEqual(self.snapshot(everything=True), before)
        self.assertIn("open `codex` and trust them", self.ok("setup", program=program))
        wired = self.snapshot(everything=True)
        self.assertEqual(self.get(".claude/settings.json")["hooks"]["Stop"][0], THEIR_HOOK)
        self.assertEqual(self.ok("setup", program=program).count("already wired"), 4)
        self.assertEqual(self.snapshot(everything=True), wired)
        self.ok("setup", "--remove")
        self.assertEqual(self.snapshot(), before)
        self.assertEqual(os.listdir(self.data), ["progress.sqlite3"])

    def test_what_is_registered_runs_and_follows_an_upgrade(self):
        program = self.install()
        self.ok("setup", "claude", "--home", self.root / "it's here", program=program)
        server = self.get(".claude.json")["mcpServers"]["progress"]
        settings = self.get(".claude/settings.json")
        self.assertEqual(settings["permissions"], {"allow": ["mcp__progress__progress"]})
        hook = ["/bin/sh", "-c", settings["hooks"]["SessionStart"][0]["hooks"][0]["command"]]
        serve = [server["command"], *server["args"]]
        self.ok(
            program=serve,
            input=json.dumps(request("tools/call", name="progress", arguments=REPORT)),
        )
        self.assertIn("· claude]", self.ok("list", "--home", self.root / "it's here"))
        start = '{"hook_event_name": "SessionStart"}'
        self.assertIn("Open each task", self.ok(program=hook, input=start))
        self.assertRegex(
            self.call(program=[serve[0], "-v", *serve[1:]])[2],
            "code object from .*progress-bytecode",
        )
        file = Path(program[1])
        file.write_bytes(file.read_bytes().replace(b"Open each task", b"Open EACH task"))
        self.assertIn("Open EACH task", self.ok(program=hook, input=start))
        file.unlink()
        self.assertEqual(self.ok(program=hook, input=start), "")
        self.assertRegex(
            self.ok("status"), r"! ~/my bin/.* is missing; run `progress setup claude`"
        )

    def test_a_run_from_a_new_place_replaces_the_wiring_where_it_stands(self):
        self.live_in()
        self.ok("setup", program=self.install("old/progress"))
        hooks = self.get(".codex/hooks.json")
        hooks["hooks"]["Stop"].append(THEIR_HOOK)
        self.put(".codex/hooks.json", hooks)
        config = self.home / ".codex/config.toml"
        self.put(
            config,
            config.read_text().replace("]\nomit", "]  # Mine.\nomit") + "tool_timeout_sec = 9\n",
        )
        expected = {
            path: path.read_text().replace("/old/", "/new/")
            for path in (config, self.home / ".codex/hooks.json")
        }
        self.ok("setup", program=self.install("new/progress"))
        self.assertEqual({path: path.read_text() for path in expected}, expected)
        self.assertEqual(
            [
                p
                for p, (_, _, data) in self.snapshot().items()
                if b"/old/" in (data or b"") and p.suffix != ".pyc"
            ],
            [],
        )

    def test_a_file_that_is_not_ours_to_change_stops_only_its_agent(self):
        for agent, name, content, cause in (
            ("claude", ".claude/settings.json", '{"hooks": ', "Expecting value"),
            ("claude", ".claude/settings.json", {"hooks": []}, "hooks should be an object"),
            (
                "claude",
                ".claude.json",
                {
                    "mcpServers": {
                        "progress": {"command": "npx", "args": ["@acme/progress", "serve"]}
                    }
                },
                "another MCP server",
            ),
            ("codex", ".codex/config.toml", "a = 1\nmodel = big\n", "line 2 is not valid TOML"),
            ("codex", ".codex/config.toml", "mcp_servers = {}\n", "not inline"),
            (
                "gemini",
                ".gemini/policies/progress.toml",
                "# Mine.",
                "not the file that Progress writes",
            ),
        ):
            path, before = self.put(name, content), self.snapshot()
            status, out, err = self.call("setup", agent, "opencode")
            self.assertEqual(status, 1)
            self.assertRegex(err, f"progress: {agent}: cannot use ~/{name} .*{cause}")
            self.assertIn("opencode  set", out)
            self.call("setup", "--remove")
            self.assertEqual(
                {p: v for p, v in self.snapshot().items() if v[2]},
                {p: v for p, v in before.items() if v[2]},
            )
            path.unlink()

    def test_a_server_registered_by_hand_is_taken_over(self):
        server = {"command": "python3", "args": ["-I", "/old/progress.py", "serve"]}
        self.put(".claude.json", {"mcpServers": {"progress": server}})
        self.ok("setup", "claude")
        self.assertIn(PROGRAM[-1], self.get(".claude.json")["mcpServers"]["progress"]["args"])

    def test_a_path_that_settings_cannot_hold_is_refused(self):
        self.fails("not UTF-8", "setup", "codex", "--home", os.fsdecode(b"caf\xe9"))
        self.assertEqual((os.listdir(self.home), os.listdir(self.project)), (["shop"], []))

    def test_status_names_a_tool_that_the_agent_has_switched_off(self):
        self.put(".claude/settings.json", {"permissions": {"deny": ["mcp__progress"]}})
        self.put(".codex/config.toml", "[mcp_servers.progress]\nenabled = false\n")
        self.ok("setup")
        self.assertRegex(self.ok("status"), "(?s)! the tool is denied.*! the server is disabled")

    def test_each_agent_is_found_where_its_variable_says(self):
        variables = (
            "CLAUDE_CONFIG_DIR",
            "CODEX_HOME",
            "GEMINI_CLI_HOME",
            "XDG_CONFIG_HOME",
            "XDG_CACHE_HOME",
        )
        for name in progress.AGENTS:
            (self.root / "bin" / name).touch()
        self.ok("setup", env={variable: str(self.root / variable) for variable in variables})
        self.assertEqual(os.listdir(self.home), ["shop"])
        for name in (
            "CLAUDE_CONFIG_DIR/.claude.json",
            "CODEX_HOME/hooks.json",
            "GEMINI_CLI_HOME/.gemini/extensions/progress/hooks/hooks.json",
            "XDG_CONFIG_HOME/opencode/plugins/progress.js",
        ):
            self.assertIn(PROGRAM[-1], (self.root / name).read_text())

    def test_with_no_agent_it_prints_the_snippet(self):
        out = self.ok("setup")
        server = json.loads(out[out.index("{\n") :])["mcpServers"]["progress"]
        self.assertEqual(server["args"][2:6], [PROGRAM[-1], "serve", "-C", "${workspaceFolder}"])
        self.assertEqual(os.listdir(self.home), ["shop"])
        self.fails("none of claude, codex", "setup", "cursor", status=2)

    def test_the_interpreter_outlives_a_virtual_environment(self):
        venv.create(self.root / "venv", symlinks=True)
        self.ok("setup", "claude", program=[self.root / "venv/bin/python", PROGRAM[-1]])
        shutil.rmtree(self.root / "venv")
        self.assertRegex(self.ok("status"), "claude +on, wired")

    def test_status_names_wiring_that_has_gone(self):
        self.ok("setup", "claude", "gemini")
        self.put(
            ".claude/settings.json", {**self.get(".claude/settings.json"), "disableAllHooks": True}
        )
        (self.home / ".gemini/policies/progress.toml").unlink()
        status = self.ok("status")
        self.assertIn("take disableAllHooks out of ~/.claude/settings.json", status)
        self.assertIn(
            "progress.toml lacks the current approval; run `progress setup gemini`", status
        )
        self.assertRegex(status, "codex +on, not installed")
        self.assertIn("it writes to ~/.config/progress", self.ok("status", "--home", self.root))

    def test_codex_trust_is_read_and_never_written_or_lost(self):
        self.ok("setup", "codex")
        config, path = self.home / ".codex/config.toml", self.home / ".codex/hooks.json"
        self.assertNotIn("hooks.state", config.read_text())
        hooks = self.get(path)
        hooks["hooks"]["Stop"].append(THEIR_HOOK)
        self.put(path, hooks)
        trust = ""
        for event, label in (
            ("SessionStart", "session_start"),
            ("PreToolUse", "pre_tool_use"),
            ("Stop", "stop"),
        ):
            for number, group in enumerate(hooks["hooks"][event]):
                entry = {
                    **group,
                    "event_name": label,
                    "hooks": [{"async": False, "timeout": 600, **group["hooks"][0]}],
                }
                digest = hashlib.sha256(
                    json.dumps(entry, sort_keys=True, separators=(",", ":")).encode()
                ).hexdigest()
                trust += (
                    f'[hooks.state."{path}:{label}:{number}:0"]\ntrusted_hash = "sha256:{digest}"\n'
                )
        self.put(config, config.read_text() + trust)
        self.assertRegex(self.ok("status"), "codex +on, wired")
        self.assertIn("does not trust", self.ok("setup", "codex", program=self.install()))
        self.ok("setup", "--remove")
        self.assertEqual(self.get(path), {"hooks": {"Stop": [{"hooks": []}, THEIR_HOOK]}})
        self.assertEqual(config.read_text().strip(), trust.strip())

    def round_trip(self, file, text):
        launcher = progress.Launcher("/py thon", "/c", '/it\'s "a" \\ é\n\x7f', "/h")
        wired = file.edit(text, launcher)
        self.assertEqual(file.edit(wired, launcher), wired)
        found = list(filter(None, map(progress.launcher_in, file.commands(wired))))
        self.assertEqual({each.program for each in found}, {launcher.program})
        return wired, file.edit(wired, None)

    def test_any_json_settings_come_back_as_they_were(self):
        chance = random.Random(6)

        def some(**options):
            return {
                key: chance.choice(values)
                for key, values in options.items()
                if chance.random() < 0.6
            }

        for _ in range(200):
            groups = [[], [THEIR_HOOK], [{"matcher": "Bash", **THEIR_HOOK}, {"hooks": []}, 7]]
            settings = some(
                hooks=[some(Stop=groups, PreToolUse=groups, Other=[*groups, None])],
                permissions=[some(allow=[[], ["Bash"]], deny=[[]])],
                theme=["dark \ud83d é", None, 1.5, {}],
            )
            text = json.dumps(settings, indent=chance.choice([None, 2, "\t"]))
            text = chance.choice([text, "\ufeff" + text, text.replace("\n", "\r\n")])
            _, unwired = self.round_trip(progress.AGENTS["claude"].files()[0], text)
            self.assertEqual(json.loads(unwired), settings)

    def test_any_toml_comes_back_byte_for_byte(self):
        chance = random.Random(7)
        pieces = [
            "# [mcp_servers.progress]",
            "",
            "  ",
            "k{} = 'a#b' # c",
            '"k {}" = """\n\\"""\n"""',
            "k{} = '''it's\n'''",
            "[t{}]",
            "[[list]] # {}",
            "[mcp_servers.s{}]",
            "k{} = [\n1, [2.5],\n]",
            "a.k{} = -inf",
        ]
        for _ in range(300):
            lines = [
                piece.format(n)
                for n, piece in enumerate(chance.choices(pieces, k=chance.randrange(8)))
            ]
            text = "\n".join(["first = 1", *lines]).replace("\n", chance.choice(["\n", "\r\n"]))
            wired, unwired = self.round_trip(progress.AGENTS["codex"].config(), text)
            self.assertEqual(unwired, text)
            if tomllib:
                after, before = tomllib.loads(wired), tomllib.loads(text)
                self.assertEqual(
                    after["mcp_servers"].pop("progress")["omit_tools_from"], ["deferred"]
                )
                self.assertEqual(after, {"mcp_servers": {}, **before})

    def test_broken_toml_is_refused(self):
        for text in (
            "[a",
            "a = [1",
            'a = "x',
            "a",
            "a = 1 b = 2",
            "a = ",
            "= 1",
            "a = {b}",
            "a = [1 2]",
            'a = """x',
            "a = 1]",
            "a = 1\na = 2",
            "[a]\n[a]",
        ):
            with self.assertRaisesRegex(ValueError, "not valid TOML", msg=text):
                progress.read_toml(text)


# === Reader ======================================================================================

TODAY = date(2027, 1, 2)


class LayoutTests(unittest.TestCase):
    def test_wrapping_goes_by_cells_and_keeps_signs_whole(self):
        for text, width, lines in (
            ("one two three", 7, ["one two", "three"]),
            ("see a/long/path", 6, ["see", "a/long", "/path"]),
            ("漢字です。次", 8, ["漢字で", "す。次"]),
            ("e\u0301" * 3, 2, ["e\u0301" * 2, "e\u0301"]),
            (f"ab{FAMILY}🇯🇵🇩🇪", 7, ["ab", FAMILY, "🇯🇵🇩🇪"]),
        ):
            self.assertEqual(progress.wrap(text, width), lines)

    def test_any_text_fits_and_nothing_is_lost(self):
        chance = random.Random(8)
        for text in random_texts(
            [*"ab  漢。😀\u0301\u200d.", "longer-word", FAMILY, "❤\ufe0f"], 2000, 30
        ):
            text, width = progress.clean(text), chance.randint(1, 20)
            lines = progress.wrap(text, width)
            self.assertEqual("".join(lines).replace(" ", ""), text.replace(" ", ""))
            for line in lines:
                self.assertTrue(progress.cells(line) <= width or len(progress.clusters(line)) == 1)


class ReaderTests(Scratch):
    def open(self, width=60, height=9):
        self.reader = progress.Reader(str(self.data), str(self.project))
        self.addCleanup(self.reader.journal.database.close)
        self.size, self.today = (width, height), TODAY
        return self.look()

    def look(self):
        """Return the screen as text, once the reader has caught up."""
        while self.reader.sync() and self.reader.loading:
            pass
        self.lines = progress.screen(self.reader, *self.size, self.today)
        return "".join("".join(text for text, _ in line).rstrip() + "\n" for line in self.lines)

    def press(self, *keys):
        for key in keys:
            self.reader.press(key)
            shown = self.look()
        return shown

    def selected(self):
        return " ".join(line[1:].strip() for line in self.look().splitlines() if line[:1] == "▌")

    def close(self):
        self.reader.end_visit()
        return self.journal.summary(str(self.project)).new

    def numbered(self, first, last, **options):
        self.add(*(f"Entry {n}." for n in range(first, last + 1)), ms=NOON, **options)

    def test_the_whole_screen(self):
        self.add("Prices are rounded once.", ms=NOON - 48 * HOUR, step="Checkout")
        self.visit()
        self.sql("UPDATE visits SET visited_ms = ?", NOON - 18 * HOUR)
        self.add("Stuck.", kind="blocked", project=self.home / "api", ms=NOON - HOUR)
        self.add("Wire refunds into the ledger", kind="intent", ms=NOON, step="Refunds")
        self.add(
            "移行には管理者のパスワードが必要です。担当者に確認してください。",
            kind="blocked",
            ms=NOON + HOUR,
            agent="codex",
            worktree="fix-tax",
        )
        wide = """\
 ~/shop                        2 new, 1 blocked   [ ] Blocked only

▌13:00  blocked  移行には管理者のパスワードが必要です。担当者に確
▌                認してください。
▌                codex · fix-tax
 12:00  intent   Wire refunds into the ledger
                 Refunds · claude
 ────────────────── last visit, yesterday 18:00 ──────────────────
 Dec 31 done     Prices are rounded once.
 12:00 2026      Checkout · claude


 B blocked only   / search   p projects (1 blocked)   ? help   q
"""
        self.assertEqual(self.open(67, 13), wide)
        styles = {text.strip(): style for line in self.lines for text, style in line}
        self.assertEqual(
            [styles[text] for text in ("認してください。", "intent", "done")],
            ["blocked", "intent", "plain"],
        )
        narrow = """\
 ~/shop   2 new, 1 blocked  [x] Blocked
▌13:00 blocked
▌  移行には管理者のパスワードが必要で
▌  す。担当者に確認してください。
▌  codex · fix-tax
 ──── last visit, yesterday 18:00 ─────
 p projects (1 blocked)   ? help   q
"""
        self.size = (40, 7)
        self.assertEqual(self.press("B"), narrow)
        projects = """\
 Projects
▌~/shop   2 new, 1 blocked
 ~/api    1 new, 1 blocked



 Enter open   Esc back   ? help   q
"""
        self.assertEqual(self.press("p"), projects)

    def test_times_follow_midnight(self):
        self.numbered(1, 1)
        self.assertIn("▌12:00  done", self.open())
        self.today = date(2027, 1, 3)
        self.assertIn("▌Jan 2  done     Entry 1.\n▌12:00 ", self.look())

    def test_the_divider_stays_put_while_open_and_never_moves_back(self):
        self.numbered(1, 1)
        self.assertNotIn("last visit", self.open())
        self.assertEqual(self.close(), 0)
        self.numbered(2, 2)
        self.open(height=14)
        self.numbered(3, 3)
        self.visit()  # Another reader closes meanwhile.
        self.assertRegex(self.look(), r"(?s)2 new.*Entry 3.*Entry 2.*last visit.*Entry 1")
        self.journal.end_visit(str(self.project), 1)
        self.assertEqual(self.ok("count"), "0\n")

    def test_arrivals_appear_at_the_top_and_the_selection_stays_on_its_entry(self):
        self.numbered(1, 5)
        self.open()
        self.press("j")
        self.numbered(6, 6)
        self.assertIn("Entry 6.", self.look())
        self.assertIn("Entry 4.", self.selected())
        self.numbered(7, 300)
        self.assertIn("Entry 300.", self.look())
        self.assertIn('Delete "Entry 4."', self.press("x"))
        self.assertIn("Entry 4.", self.selected())

    def test_once_scrolled_nothing_moves_and_arrivals_stay_new_until_shown(self):
        self.numbered(1, 50)
        self.open(height=8)
        before = self.press(" ").splitlines()
        self.numbered(51, 70)
        after = self.look().splitlines()
        self.assertEqual(after[1:], before[1:])
        self.assertIn("↑ 20 above", after[0])
        self.assertEqual(self.close(), 20)
        self.assertIn("↑ 17 above", self.press("b", "b"))
        self.assertEqual(self.close(), 17)
        self.assertNotIn("above", self.press("g"))
        self.assertEqual(self.close(), 0)

    def test_an_arrival_whose_labels_alone_were_shown_stays_new(self):
        self.numbered(1, 50)
        self.open(height=5)
        self.press("^D", "^D")
        self.numbered(51, 51)
        self.look()
        self.assertNotIn("Entry 51.", self.press("b"))
        self.assertEqual(self.close(), 1)

    def test_what_arrives_behind_a_filter_or_another_screen_stays_new(self):
        self.numbered(1, 1)
        for keys in (["B"], ["/", "e", "enter"], ["p"], ["?"]):
            self.open()
            self.press(*keys)
            self.numbered(2, 2, kind="blocked")
            self.look()
            self.assertEqual(self.close(), 1)
        self.open(1, 1)
        self.assertEqual(self.close(), 1)

    def test_y_deletes_exactly_the_entry_that_was_asked_about(self):
        self.numbered(1, 4)
        self.open()
        self.press("x", "n", "y", "j", "x")
        self.numbered(5, 5)
        self.look()
        self.assertIn("Deleted.", self.press("y"))
        self.assertIn("Entry 2.", self.selected())
        self.press("x")
        self.ok("delete", "2")
        self.assertIn("gone already", self.look())
        self.press("y")
        self.assertEqual(self.stored("id"), [1, 4, 5])

    def test_a_replaced_journal_is_not_taken_for_the_old_one(self):
        self.numbered(1, 2)
        self.open()
        self.press("x")
        self.file.unlink()
        self.add("Other.", "Other too.")
        self.assertIn("removed or replaced", self.press("y"))
        self.assertEqual(len(self.stored()), 2)
        self.assertIn("Other too.", self.look())

    def test_a_busy_or_damaged_journal_is_a_line_on_the_screen(self):
        self.numbered(1, 2)
        self.open()
        with self.locked():
            self.assertRegex(self.look(), r"(?s)Entry 2.*is\sbusy")
        good = self.file.read_bytes()
        self.file.write_bytes(b"garbage" * 999)
        self.assertRegex(self.press("j", "G", "B", "B", "x", "y"), r"is\sdamaged")
        self.file.write_bytes(good)
        self.assertRegex(self.press("g"), r"(?s)Entry 2.*\? help")

    def test_search_narrows_by_all_the_words_and_esc_undoes_it(self):
        self.add("Die Straße ist 100% fertig.", step="Maps", worktree="fix-tax")
        self.numbered(2, 12_000)
        self.open()
        before = self.press("j", "j", "j", "j")
        for search in ("STRASSE", "tax claude maps", "0%"):
            self.assertRegex(self.press("/", *search, "enter"), "▌.*Die Straße")
            self.assertEqual(self.press("esc"), before)
        self.assertIn("No entry matches.", self.press("/", *"maps entry"))
        self.assertIn("Die Straße", self.press("^W"))

    def test_a_long_search_returns_to_the_keys_and_holds_no_lock(self):
        self.numbered(1, 12_000)
        self.open()
        for key in "/?":
            self.reader.press(key)
        with mock.patch("time.monotonic", side_effect=itertools.count(0, 0.04)):
            self.reader.sync()
        self.assertTrue(self.reader.loading)
        with self.locked():
            self.reader.press("esc")
        self.assertIn("Entry 12000.", self.look())

    def test_it_moves_as_less_does_and_loads_only_what_is_near(self):
        self.numbered(1, 5000)
        self.open(height=10)
        for key, number in (
            ("G", 1),
            ("k", 2),
            ("home", 5000),
            (" ", 4996),
            ("^D", 4994),
            ("down", 4993),
            ("end", 1),
        ):
            self.press(key)
            self.assertIn(f"Entry {number}.", self.selected(), key)
        for number in range(2, 150):
            self.press("k")
            self.assertIn(f"Entry {number}.", self.selected())
        self.assertLess(len(self.reader.visit.listing.window.entries), 50)

    def test_an_entry_taller_than_the_window_scrolls(self):
        words = [f"w{n:02}" for n in range(100)]
        self.add("Older.", " ".join(words), "Newer.")
        for start, key in (("g", "j"), ("G", "k")):
            self.open(30, 5)
            seen = "".join(self.press(each) for each in [start, *key * 25])
            self.assertEqual([word for word in [*words, "Older", "Newer"] if word not in seen], [])

    def test_leaving_for_another_project_ends_the_visit(self):
        self.add("Elsewhere.", project="/other", ms=NOON - HOUR)
        self.numbered(1, 1)
        self.open()
        self.press("p", "enter", "p", "j")
        self.assertEqual(self.ok("count"), "1\n")
        self.add("Latest.", project="/other", ms=NOON + HOUR)  # The list is sorted anew.
        self.look()
        self.assertIn("Elsewhere.", self.press("enter"))
        self.assertEqual((self.ok("count"), self.ok("count", "--all")), ("0\n", "2\n"))

    def test_with_nothing_to_show_it_says_what_to_do(self):
        self.assertIn("progress setup", self.open())
        self.assertEqual((self.close(), self.data.exists()), (0, False))
        self.add("Elsewhere.", project="/other")
        self.assertIn("▌/other   1 new", self.open())

    def test_any_keys_at_any_size_with_any_changes(self):
        chance = random.Random(9)
        keys = [key for _, _, actions in progress.KEYS for key in actions] + [
            *"jjjkkky漢",
            "backspace",
        ]
        self.add("漢字 " * 100, FAMILY * 20, "x", kind="blocked", step="s" * 80)
        self.add("Elsewhere.", project="/a/" + "long" * 40)
        self.visit()
        self.open()
        for _ in range(1500):
            luck = chance.random()
            if luck < 0.03:
                self.numbered(1, chance.randrange(40), kind=chance.choice(["done", "blocked"]))
            elif luck < 0.05:
                self.sql("DELETE FROM entries WHERE id % 3 = ?", chance.randrange(3))
            elif luck < 0.15:
                self.size = (
                    chance.choice([1, 2, 3, 12, 25, 40, 80]),
                    chance.choice([1, 2, 3, 5, 12, 24]),
                )
            self.press(chance.choice(keys))
            self.assertEqual(len(self.lines), self.size[1])
            if self.size[0] >= 40:
                self.assertLess(
                    max(map(progress.line_width, self.lines)), self.size[0], self.look()
                )


class TerminalTests(Scratch):
    def launch(self, *arguments, size=(24, 80), **env):
        master, self.terminal = os.openpty()
        self.master = self.enter(open(master, "r+b", buffering=0))  # noqa: SIM115
        self.addCleanup(os.close, self.terminal)
        self.resize(*size)
        self.modes, self.output = termios.tcgetattr(self.terminal), b""
        self.process = self.start(
            *arguments,
            stdin=self.terminal,
            stdout=self.terminal,
            env={"TERM": "xterm", **env},
            start_new_session=True,
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def drain(self):
        while select.select([self.master], [], [], 0)[0]:
            self.output += self.master.read(2**16)
        return self.output

    def expect(self, text, after=b""):
        self.master.write(after)
        self.eventually(lambda: text.encode() in self.drain())

    def finish(self, keys=b""):
        self.master.write(keys)
        self.eventually(lambda: (self.drain(), self.process.poll())[1] is not None)
        self.assertEqual(termios.tcgetattr(self.terminal), self.modes)
        return self.process.returncode, self.process.stderr.read().decode()

    def test_read_search_delete_and_close(self):
        self.add("Oldest漢字", *["Filler."] * 40)
        self.add(f"Stuck {FAMILY} か\u3099", kind="blocked")
        self.launch()
        self.expect(f"Stuck {FAMILY} か\u3099")
        self.assertIn(b"\x1b[31m", self.output)
        self.ok("report", "done", "ARRIVAL")
        self.expect("ARRIVAL")
        self.expect("Oldest漢字", after=b"\x1b[B\x1b[4~")  # Down and End, as tmux may send them.
        self.expect("y/n", after="g/漢\nx".encode())
        self.assertEqual(self.finish(b"yq"), (0, ""))
        self.assertEqual((self.stored("id")[0], self.ok("count")), (2, "0\n"))

    def test_only_the_persons_own_closing_is_a_visit(self):
        self.add("Hello.")
        for number, new in ((signal.SIGTERM, 1), (signal.SIGHUP, 1), (signal.SIGINT, 0)):
            self.launch()
            self.expect("Hello.")
            self.process.send_signal(number)
            self.assertEqual((self.finish(), int(self.ok("count"))), ((0, ""), new))

    def test_a_tall_terminal_is_filled_without_a_key(self):
        self.add("Oldest.", *["Filler."] * 55)
        self.launch(size=(120, 80))
        self.expect("Oldest.")

    def test_it_exits_when_its_terminal_dies(self):
        self.add("Hello.")
        self.launch()
        self.expect("Hello.")
        self.master.close()
        self.process.wait(PATIENCE)
        self.assertEqual((self.process.stderr.read(), self.ok("count")), (b"", "1\n"))

    def test_one_cell_a_resize_no_colour_and_no_utf8(self):
        self.add("Café 漢字 here", kind="blocked", step="Step")
        self.launch(size=(1, 1), LC_ALL="C", NO_COLOR="1")
        self.expect("\x1b[?1049h")
        self.resize(24, 80)
        self.process.send_signal(signal.SIGWINCH)
        self.expect("Caf? ?? here")
        self.assertEqual(self.finish(b"q"), (0, ""))
        self.assertTrue(self.output.isascii())
        self.assertNotIn(b"\x1b[31m", self.output)

    def test_it_says_when_status_has_news(self):
        self.add("Hello.")
        self.launch()
        self.expect("Hello.")
        self.ok("hook", "claude", input="garbage")
        self.expect("status")

    def test_without_curses_it_prints_what_is_new_and_that_is_a_visit(self):
        for term in ("dumb", "no-such-terminal"):
            self.add(f"New on {term}.")
            self.launch(TERM=term)
            status, err = self.finish()
            self.assertRegex(err, r"\Aprogress: the reader cannot start .*\n\Z")
            self.assertEqual(
                (status, self.drain().count(b"New on"), self.ok("count")), (0, 1, "0\n")
            )

    def test_list_has_colour_only_on_a_terminal_that_wants_it(self):
        self.add("Stuck.", kind="blocked")
        for no_colour in ("", "1"):
            self.launch("list", NO_COLOR=no_colour)
            self.finish()
            self.assertEqual(b"\x1b[31m" in self.drain(), not no_colour)


# === Command line ================================================================================


class CommandTests(Scratch):
    def test_list_prints_newest_first_down_to_the_divider(self):
        self.add("Prices are rounded.", ms=NOON - 24 * HOUR)
        self.visit()
        self.add(
            "No password.",
            kind="blocked",
            ms=NOON,
            step="Checkout",
            agent="codex",
            worktree="fix-tax",
        )
        self.add("Elsewhere.", project="/other")
        self.add("Wire refunds", kind="intent", ms=NOON + HOUR)
        intent, blocked, rule, done = lines = self.ok("list").splitlines()
        self.assertEqual(intent, "4  2027-01-02 13:00  intent   Wire refunds  [claude]")
        self.assertEqual(
            blocked, "2  2027-01-02 12:00  blocked  No password.  [Checkout · codex · fix-tax]"
        )
        self.assertRegex(rule, r"^─+ last visit, \w+ \d\d:\d\d ─+$")
        self.assertEqual(done, "1  2027-01-01 12:00  done     Prices are rounded.  [claude]")
        for arguments, expected in (
            ([], lines),
            (["list", "--new"], [intent, blocked]),
            (["list", "--blocked"], [blocked, rule]),
            (["list", "-n", "1"], [intent]),
            (["list", "-n", "0"], []),
            (["list", "-n", "9" * 30], lines),
        ):
            self.assertEqual(self.ok(*arguments).splitlines(), expected)
        self.assertEqual(self.ok("count"), "2\n")  # None of that was a visit.

    def test_the_bell_and_the_projects(self):
        self.add("Read.", kind="blocked", ms=NOON)
        self.visit()
        self.add("New.", ms=NOON)
        self.add("Stuck.", "Still stuck.", kind="blocked", project="/other", ms=NOON + HOUR)
        self.add("Filed late.", kind="intent", project="/other", ms=NOON - HOUR)
        options = ([], ["--blocked"], ["--all"], ["--all", "--blocked"])
        self.assertEqual([int(self.ok("count", *option)) for option in options], [1, 0, 4, 2])
        self.assertEqual(
            self.ok("projects").splitlines(),
            [
                "3 new  2 blocked  2027-01-02 13:00  /other",
                f"1 new  0 blocked  2027-01-02 12:00  {self.project}",
            ],
        )

    def test_delete_takes_all_or_none(self):
        self.add("One.", "Two.", "Three.")
        self.add("Elsewhere.", project="/other")
        self.fails("no entry 4", "delete", "1", "4")
        self.fails("no entry 999", "delete", "1", "9" * 30)
        self.assertEqual(self.ok("delete", "1", "3", "1"), "Deleted 2 entries.\n")
        self.assertEqual(self.stored(), ["Two.", "Elsewhere."])

    def test_on_leaves_each_agents_own_switch(self):
        self.assertEqual(self.ok("off", "claude-code"), "Collection is off for claude.\n")
        self.ok("off")
        self.fails("Do not retry", "report", "done", "x")
        self.assertIn("off for all agents", self.ok("on", "codex"))
        self.assertEqual(self.ok("on"), "Collection is on, except for claude.\n")
        self.fails("off for claude", "report", "done", "x", "--agent", "CLAUDE")
        self.ok("report", "done", "x", "--agent", "codex")
        self.assertRegex(self.ok("status"), r"(?s)claude +off.*codex +on.*last entry")
        status, _, err = self.call("off", "cluade")
        self.assertEqual(status, 0)
        self.assertRegex(err, "no agent named cluade .* claude, codex")

    def test_options_go_before_or_after_the_command(self):
        where = ["--home", self.root / "elsewhere", "-C", self.folder("other")]
        self.ok(*where, "report", "done", "One.")
        self.ok(*where[:2], "report", "done", "Two.", *where[2:])
        self.assertEqual(self.ok("count", *where), "2\n")

    def test_closed_streams_are_quiet(self):
        self.add("One.")
        for command in ("list", "serve", "watch"):
            self.ok(command, program=["/bin/sh", "-c", '"$@" <&- >&-', "sh", *PROGRAM])

    def test_usage_errors_are_one_line(self):
        for arguments in (
            ["frob"],
            ["list", "-n", "-1"],
            ["delete", "x"],
            ["report", "done"],
            ["off", ""],
        ):
            self.fails("--help", *arguments, status=2)

    def test_rows_from_another_writer_cannot_drive_the_terminal(self):
        self.add("a\x1b[2J\nb", step="\x1b]0;x\x07s", agent="\u202ez", worktree="\x9b1mw", ms=NOON)
        self.assertEqual(self.ok("list"), "1  2027-01-02 12:00  done     a b  [s · z · w]\n")

    def test_the_readmes_snippet_starts_a_server(self):
        readme = Path(progress.__file__).with_name("README.md").read_text(encoding="utf-8")
        server = json.loads(readme.split("```json")[1].split("```")[0])["mcpServers"]["progress"]
        filled = {"/path/to/progress": PROGRAM[-1], "${workspaceFolder}": str(self.project)}
        command = [sys.executable, *(filled.get(word, word) for word in server["args"])]
        call = request("tools/call", name="progress", arguments=REPORT)
        self.ok(program=command, input=json.dumps(call), cwd="/")
        self.assertEqual(self.ok("count"), "1\n")

    def test_it_works_anywhere_under_any_name(self):
        copy = shutil.copy(progress.__file__, self.root / "bin/what happened")
        self.assertEqual(
            self.ok("--version", program=[sys.executable, copy]),
            f"progress {progress.__version__}\n",
        )
        self.assertIn("progress setup", self.ok("--help", program=[sys.executable, copy]))


if __name__ == "__main__":
    unittest.main()
