"""Time Progress beside its peers, and on small and large inputs. Needs Linux, pip and npm.

    python3 .ci/bench.py [peers] [scale] [intents]

Each figure is a median of runs that take turns with those they are compared to. The peers are
installed in the temporary folder, and everything runs in a scratch HOME.
"""

import contextlib
import fcntl
import json
import os
import random
import select
import shutil
import sqlite3
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
PLAIN = [sys.executable, "-I", "-S", str(HERE.parent / "progress.py")]
PEERS = Path(tempfile.gettempdir(), f"progress-bench-peers-{os.getuid()}")
WORDS = "the parser ledger refunds now accepts rejects empty files staging migration 漢字 tests"


# === Measuring ===================================================================================


def compare(runs, *trials):
    """Return the median result of each trial, after one round to warm up."""
    rounds = [[trial() for trial in trials] for _ in range(runs + 1)]
    return [statistics.median(column) for column in zip(*rounds[1:])]


def timed(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - start) * 1000


def peak_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def run(command, source=os.devnull):
    with open(source, "rb") as stdin:
        subprocess.run(command, stdin=stdin, stdout=subprocess.DEVNULL, check=True)


def run_for_memory(command, source=os.devnull):
    """Return a command's peak memory. The kernel's own account would include this process's."""
    peak = 0
    with open(source, "rb") as stdin:
        process = subprocess.Popen(command, stdin=stdin, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(IndexError):
            peak = peak_mb(process)
        time.sleep(0.001)
    return peak


def row(label, *values):
    cells = (f"{value:>14.2f}" if isinstance(value, float) else f"{value:>14}" for value in values)
    print(f"{label:<40}{''.join(cells)}", flush=True)


def registered():
    """Return the server's command and a hook's, as `setup` registers them."""
    run([*PLAIN, "setup", "claude"])
    server = json.loads((Path.home() / ".claude.json").read_text())["mcpServers"]["progress"]
    hooks = json.loads((Path.home() / ".claude/settings.json").read_text())["hooks"]
    hook = hooks["Stop"][0]["hooks"][0]["command"]
    return [server["command"], *server["args"]], ["/bin/sh", "-c", hook]


# === Beside the peers ============================================================================


class Session:
    def __init__(self, command):
        start = time.perf_counter()
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        client = {"name": "bench", "version": "1"}
        hello = self.ask(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client
        )
        self.process.stdin.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')
        tools = self.ask("tools/list")["tools"]
        self.launch_ms = (time.perf_counter() - start) * 1000
        self.context = len(json.dumps(tools, separators=(",", ":")) + hello.get("instructions", ""))

    def ask(self, method, **params):
        request = {
            "jsonrpc": "2.0",
            "id": time.monotonic_ns() % 10**9,
            "method": method,
            "params": params,
        }
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())["result"]

    def report(self):
        arguments = {"type": "done", "text": "Refunds now reach the ledger.", "step": "Refunds"}
        assert not self.ask("tools/call", name="progress", arguments=arguments).get("isError")

    def close(self):
        self.process.kill()
        self.process.communicate()
        return self


def install_peers():
    if not (PEERS / "node_modules").exists():
        run([sys.executable, "-m", "venv", PEERS])
        run([PEERS / "bin/pip", "install", "-q", "-c", HERE / "requirements.txt", "mcp"])
        run(["npm", "install", "--prefix", PEERS, "@modelcontextprotocol/server-memory"])


def peers():
    memory_server = PEERS / "node_modules/@modelcontextprotocol/server-memory/dist/index.js"
    commands = {
        "Progress": registered()[0],
        "as a script": [*PLAIN, "serve"],
        "floor": [*PLAIN[:3], HERE / "bench_peers.py", "floor"],
        "SDK": [PEERS / "bin/python", HERE / "bench_peers.py", "sdk"],
        "server-memory": [shutil.which("node"), memory_server],
    }
    row("", *commands)
    launches = compare(30, *(lambda c=c: Session(c).close().launch_ms for c in commands.values()))
    row("launch to tools/list, ms", *launches)
    row("  times Progress", *(ms / launches[0] for ms in launches))
    # The two Progress servers share a journal, so each finds it changed, as among real agents.
    sessions = [Session(command) for command in commands.values()]
    reports = compare(1000, *(lambda s=s: timed(s.report) for s in sessions[:4]))
    row("one durable report, ms", *reports, "not durable")
    row("  times the floor", *(ms / reports[2] for ms in reports))
    row("peak memory, MB", *(peak_mb(session.process) for session in sessions))
    row("tools and instructions, bytes", *(session.close().context for session in sessions))


# === A thousand entries and a million ============================================================


class Reader:
    """The real reader on a pseudo-terminal."""

    def __init__(self, command):
        self.master, terminal = os.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self.process = subprocess.Popen(command, stdin=terminal, stdout=terminal)
        os.close(terminal)

    def press(self, keys, until):
        os.write(self.master, keys)
        output = b""
        while until not in output:
            assert select.select([self.master], [], [], 60)[0], output
            output += os.read(self.master, 2**16)

    def cpu_seconds(self):
        return int(Path(f"/proc/{self.process.pid}/schedstat").read_text().split()[0]) / 1e9

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)


def fill(size):
    """Return the command for a journal of 20 projects, all visited but for their last entries."""
    command, chance = [*PLAIN, "--home", f"journal-{size}"], random.Random(size)
    run([*command, "on"])
    projects = [os.getcwd(), *(f"/projects/{number}" for number in range(19))]

    def entries(count):
        for number in range(count):
            kind = chance.choices(["done", "intent", "blocked"], [10, 10, 1])[0]
            text = " ".join(chance.choices(WORDS.split(), k=chance.randint(5, 20)))
            yield projects[number % 20], kind, text, chance.choice(["claude", "codex"])

    insert = "INSERT INTO entries VALUES (NULL, ?, 1798891200000, ?, ?, 'Step', ?, NULL)"
    with contextlib.closing(sqlite3.connect(f"journal-{size}/progress.sqlite3")) as db, db:
        db.execute(insert, (projects[0], "done", "QQQQQQ", "claude"))
        db.execute(insert, (projects[0], "done", WORDS, "claude"))
        # Enough blocked entries to fill a screen at either size, so that B draws as much.
        db.executemany(insert, [(projects[0], "blocked", WORDS, "codex")] * 40)
        db.executemany(insert, entries(size - 240))
        db.execute(
            "UPDATE visits SET seen_id = ?, visited_ms = 1, unread = 0, unread_blocked = 0",
            (size - 198,),
        )
        db.executemany(insert, entries(198))
    return command


def in_reader(command, keys, until):
    start = time.perf_counter()
    with contextlib.closing(Reader(command)) as reader:
        reader.press(b"", b"help")
        opening = (time.perf_counter() - start) * 1000
        time.sleep(0.05)
        return timed(reader.press, keys, until) if keys else opening


def scale():
    journals = [fill(1000), fill(1_000_000)]

    def both(label, runs, trial):
        small, large = compare(runs, *(lambda j=j: trial(j) for j in journals))
        row(label, small, large, large / small)

    row("\n20 projects, ms", "1,000", "1,000,000", "ratio")
    for line in (
        "count",
        "count --all",
        "list -n 20",
        "list --blocked -n 20",
        "list --blocked --new",
        "projects",
        "status",
        "report done Fine.",
    ):
        both(line, 20, lambda journal, line=line: timed(run, [*journal, *line.split()]))
    both("reader: opening", 20, lambda journal: in_reader(journal, b"", b""))
    both("reader: G", 20, lambda journal: in_reader(journal, b"G", b"QQQQQQ"))
    both("reader: B", 20, lambda journal: in_reader(journal, b"B", b"x"))
    both(
        "reader: search to the oldest entry",
        3,
        lambda journal: in_reader(journal, b"/qq\n", b"QQQQQQ"),
    )
    for line in ("list --blocked", "list"):
        both(
            f"{line}, in full", 3, lambda journal, line=line: timed(run, [*journal, *line.split()])
        )
    both("list, in full, MB", 1, lambda journal: run_for_memory([*journal, "list"]))
    ids = iter(range(2, 40))
    both("delete", 3, lambda journal: timed(run, [*journal, "delete", str(next(ids))]))
    with contextlib.closing(Reader(journals[1])) as reader:
        reader.press(b"G", b"QQQQQQ")
        time.sleep(1)
        before = reader.cpu_seconds()
        time.sleep(10)
        row("reader: idle, % of a core", "", (reader.cpu_seconds() - before) * 10)
        row("reader: peak memory, MB", "", peak_mb(reader.process))


# === Transcripts and pipes =======================================================================


def write_transcript(path, size):
    """Write turns of a reply with an intent, and tool results of up to 8 KB."""
    chance = random.Random(size)
    with path.open("w") as file:
        while file.tell() < size:
            text = "intent: Fix the parser (Parser)" if chance.random() < 0.05 else WORDS
            message = {"role": "assistant", "content": [{"type": "text", "text": text}]}
            reply = {
                "type": "assistant",
                "uuid": f"{size}-{file.tell()}",
                "timestamp": "2100-01-01T00:00:00.000Z",
            }
            result = {"type": "user", "message": {"content": WORDS * chance.randrange(100)}}
            print(
                json.dumps({**reply, "message": message}), json.dumps(result), sep="\n", file=file
            )
        file.write('{"type": "assistant", "message": {"content": [{"id": "toolu_1"}]}}\n')


def intents():
    hook = registered()[1]
    hook[-1] = "exec " + hook[-1]  # So that the process whose memory is read is the hook.
    payload, count = Path("payload.json"), [*PLAIN, "count"]

    def forget():
        with contextlib.closing(
            sqlite3.connect(Path.home() / ".config/progress/progress.sqlite3")
        ) as db:
            db.executescript("DELETE FROM bookmarks; DELETE FROM filed")

    def event(name, **more):
        usual = {"session_id": "s", "transcript_path": os.path.abspath("transcript"), "cwd": "."}
        payload.write_text(json.dumps({**usual, "hook_event_name": name, **more}))

    for size, name in ((100_000, "100 KB"), (100_000_000, "100 MB")):
        write_transcript(Path("transcript"), size)
        row(f"\nClaude hook, {name} transcript", "ms", "times count")
        event("Stop")
        row("first pass", *compare(3, lambda: forget() or timed(run, hook, payload)))
        row("first pass, MB", forget() or run_for_memory(hook, payload))
        for kind, more in (
            ("SessionStart", {}),
            ("PreToolUse", {"tool_use_id": "toolu_1"}),
            ("Stop", {}),
        ):
            event(kind, **more)
            ms, count_ms = compare(20, lambda: timed(run, hook, payload), lambda: timed(run, count))
            row(f"{kind}, nothing new", ms, ms / count_ms)
    row("\nwatch and setup", "ms", "MB")
    for label, line in (
        ("watch, 100 MB of lines", f"{WORDS}\n" * 999 + "intent: Go on\n"),
        ("watch, 100 MB of coloured lines", f"\x1b[32m{WORDS}\x1b[0m\r\n"),
        ("watch, one line of 100 MB", WORDS),
    ):
        Path("stream").write_bytes(line.encode() * (100_000_000 // len(line.encode())))
        command = [*PLAIN, "watch"]
        row(
            label,
            *compare(3, lambda c=command: timed(run, c, "stream")),
            run_for_memory(command, "stream"),
        )
    setup = [*PLAIN, "setup", "claude", "codex", "gemini", "opencode"]
    for label, projects in (
        ("setup, four agents", 0),
        ("setup, with 5 MB of Claude's state", 40_000),
    ):
        state = {"projects": {f"/projects/{n}": {"history": [WORDS]} for n in range(projects)}}
        (Path.home() / ".claude.json").write_text(json.dumps(state))
        row(label, *compare(3, lambda: run([*setup, "--remove"]) or timed(run, setup)))


def main():
    parts = {part.__name__: part for part in (peers, scale, intents)}
    chosen = [parts[name] for name in sys.argv[1:] or parts]
    if peers in chosen:
        install_peers()
    with tempfile.TemporaryDirectory() as scratch:
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=scratch, PATH=path, LANG="C.UTF-8", TERM="xterm")
        run(["git", "init", "-q", f"{scratch}/project"])
        os.chdir(f"{scratch}/project")
        print(f"Python {sys.version.split()[0]}, SQLite {sqlite3.sqlite_version}")
        for part in chosen:
            part()


if __name__ == "__main__":
    main()
