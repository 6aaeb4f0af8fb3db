"""Tests of what a user sees, with real SQLite, git, pipes and pseudo-terminals.

Every test works in a temporary HOME, with a PATH that holds git and no agent. The sections
follow those of progress.py.
"""

import contextlib
import json
import os
import queue
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path
from unittest import mock

import progress

PROGRAM = [sys.executable, "-I", "-S", os.path.abspath(progress.__file__)]
PATIENCE = 30  # Seconds before a test gives up on something that should take a moment.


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
            "redis://:1234@cache": "redis://:[redacted]@cache",
        }.items():
            self.assertEqual(progress.redact(text), hidden)

    def test_what_only_resembles_a_credential_stays(self):
        for text in (
            "the bearer token expired",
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


# === Command line ================================================================================

NOON = 1_798_891_200_000  # 2027-01-02 12:00 UTC
HOUR = 3_600_000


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
        options = ([], ["--blocked"], ["--all"], ["--all", "--blocked"])
        self.assertEqual([int(self.ok("count", *option)) for option in options], [1, 0, 3, 2])
        self.assertEqual(
            self.ok("projects").splitlines(),
            [
                "2 new  2 blocked  2027-01-02 13:00  /other",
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

    def test_it_works_anywhere_under_any_name(self):
        copy = shutil.copy(progress.__file__, self.root / "bin/what happened")
        self.assertEqual(
            self.ok("--version", program=[sys.executable, copy]),
            f"progress {progress.__version__}\n",
        )
        self.assertIn("progress setup", self.ok("--help", program=[sys.executable, copy]))


if __name__ == "__main__":
    unittest.main()
