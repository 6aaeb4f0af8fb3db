"""Time Progress beside its peers, and on small and large inputs. Needs Linux, pip and npm.

    python3 .ci/bench.py [peers] [scale] [hooks] [pipes] [turns]

Each figure is a median of runs that take turns with those they are compared to. The peers are
installed in the temporary folder, and everything runs in a scratch HOME. `scale` needs this
repository's history, and `turns` needs the rig.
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
from datetime import datetime, timezone
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.append(str(Path(__file__).resolve().parent / "rig"))
from machine import AGENTS, Machine  # noqa: E402

HERE = Path(__file__).resolve().parent
PLAIN = [sys.executable, "-I", "-S", str(HERE.parent / "progress.py")]
PEERS = Path(tempfile.gettempdir(), f"progress-bench-peers-{os.getuid()}")
REPORT = {"type": "done", "text": "Refunds now reach the ledger.", "step": "Refunds"}
WORDS = "the parser ledger refunds now accepts rejects empty files staging migration 漢字 tests"
PLUGIN = "~/.claude/skills/progress/.claude-plugin/plugin.json"
HOOKS = {  # Where `setup` registers an agent's hooks, and the name of our tool there.
    "claude": (PLUGIN, "mcp__plugin_progress_progress__progress"),
    "codex": ("~/.codex/hooks.json", "mcp__progress__progress"),
    "gemini": ("~/.gemini/extensions/progress/hooks/hooks.json", "mcp_progress_progress"),
    "copilot": ("~/.copilot/hooks/progress.json", "progress-progress"),
    "qwen": ("~/.qwen/extensions/progress/qwen-extension.json", "mcp__progress__progress"),
}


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


def launcher():
    return os.path.expanduser("~/.local/share/progress/run")


def registered_hook(agent, event):
    group = json.loads(Path(HOOKS[agent][0]).expanduser().read_text())["hooks"][event][-1]
    return ["/bin/sh", "-c", group.get("hooks", [group])[0]["command"]]


def registered_server():
    server = json.loads(Path(PLUGIN).expanduser().read_text())["mcpServers"]["progress"]
    return [server["command"], *server["args"]]


def payload(event, **more):
    """Write a hook's input to a new file, and return its name."""
    usual = {"session_id": "s", "cwd": os.getcwd(), "hook_event_name": event, "prompt": "Go."}
    with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
        json.dump({**usual, **more}, file)
    return file.name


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
        assert not self.ask("tools/call", name="progress", arguments=REPORT).get("isError")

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
        "Progress": registered_server(),
        "as a script": [*PLAIN, "serve", "--home", "journal"],
        "floor": [*PLAIN[:3], HERE / "bench_peers.py", "floor"],
        "SDK": [PEERS / "bin/python", HERE / "bench_peers.py", "sdk"],
        "server-memory": [shutil.which("node"), memory_server],
    }
    row("", *commands)
    launches = compare(30, *(lambda c=c: Session(c).close().launch_ms for c in commands.values()))
    row("launch to tools/list, ms", *launches)
    row("  times Progress", *(ms / launches[0] for ms in launches))
    sessions = [Session(command) for command in commands.values()]
    reports = compare(1000, *(lambda s=s: timed(s.report) for s in sessions[:4]))
    row("one durable report, ms", *reports, "not durable")
    row("  times the floor", *(ms / reports[2] for ms in reports))
    # A wired agent's hook has just written, so the server finds the journal changed.
    hook = registered_hook("claude", "PreToolUse")
    run(registered_hook("claude", "UserPromptSubmit"), payload("UserPromptSubmit"))
    announcement = payload("PreToolUse", tool_name=HOOKS["claude"][1], tool_input=REPORT)
    trials = (lambda s=s: run(hook, announcement) or timed(s.report) for s in sessions[:4])
    row("the same after a hook, ms", *compare(100, *trials))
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


def fill(size, visited=True):
    """Return the command for a journal of 20 projects, with a conversation for each 20 entries.

    Hooks would take an hour to write that. So it is made in the format of release 2.0, which
    every later one opens. The last ten conversations are alive, and the rest are over.
    """
    home, chance = os.path.abspath(f"journal-{size}-{visited}"), random.Random(size)
    released = subprocess.check_output(["git", "-C", HERE, "show", "779ea39:progress.py"])
    subprocess.run([*PLAIN[:3], "-", "on", "--home", home], input=released, capture_output=True)
    projects = [os.getcwd(), *(f"/projects/{number}" for number in range(19))]
    count = size // 20
    with contextlib.closing(sqlite3.connect(f"{home}/progress.sqlite3")) as db, db:
        for number in range(1, count + 1):
            is_alive = number > count - 10
            path = projects[(number - 1) % 20 if visited and number < count else 0]
            if number == count - 9 and visited:
                seen = "seen_id = ?, visited_ms = 1, unread = 0, unread_blocked = 0"
                db.execute(f"UPDATE visits SET {seen}", [20 * number - 20])
            add_conversation(db, chance, number, path, is_alive)
    command = [launcher(), "--home", home]
    row(f"first opening, {size:,} entries, ms", timed(run, [*command, "count"]))
    return command


def add_conversation(db, chance, number, path, is_alive):
    ms = int((time.time() - (0 if is_alive else 4 * 86400)) * 1000)
    state = chance.choice(["stopped", "running"] if is_alive else ["ended"] * 9 + ["running"])
    db.execute(
        "INSERT INTO sessions VALUES (?, 'claude', ?, ?, '', ?, '', '', ?, ?, 0, ?, ?, ?)",
        (number, str(number), path, path, state, ms, ms, 20 * number, 20 * number - 4),
    )
    for entry in range(20 * number - 19, 20 * number + 1):
        kind = chance.choices(["done", "intent", "blocked"], [10, 10, 1])[0]
        text = " ".join(chance.choices(WORDS.split(), k=chance.randint(5, 20)))
        values = (entry, path, ms, kind, text if entry > 1 else "QQQQQQ")
        db.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?, NULL, 'claude', NULL)", values)
        db.execute("INSERT INTO origins VALUES (?, ?)", (entry, number))
        after = 20 * number - entry
        if (kind == "blocked" and after < 4) or (kind == "intent" and not after):
            db.execute("INSERT INTO unsettled VALUES (?, ?, ?)", (entry, number, path))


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
    lines = ["bell", "bell --all", "count", "count --all", "list -n 20", "list --all -n 20"]
    lines += ["list --open", "list --open --all", "list --blocked --new", "projects", "status"]
    for line in [*lines, "report done Fine."]:
        both(line, 20, lambda journal, line=line: timed(run, [*journal, *line.split()]))
    for event in ("UserPromptSubmit", "PreToolUse", "Stop"):
        source = payload(event)
        both(f"hook: {event}", 20, lambda j, s=source: timed(run, [*j, "hook", "claude"], s))
    servers = {journal[-1]: Session([*journal, "serve"]) for journal in journals}
    both("a report through the server", 200, lambda journal: timed(servers[journal[-1]].report))
    for server in servers.values():
        server.close()
    both("reader: opening", 20, lambda journal: in_reader(journal, b"", b""))
    both("reader: opening on the overview", 20, lambda j: in_reader([*j, "--all"], b"", b""))
    both("reader: p", 20, lambda journal: in_reader(journal, b"p", b"Projects"))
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
    journals[:] = [fill(1000, visited=False), fill(1_000_000, visited=False)]
    row("\none project that nobody visits, ms", "1,000", "1,000,000", "ratio")
    for line in ("count", "bell", "list -n 20"):
        both(line, 10, lambda journal, line=line: timed(run, [*journal, *line.split()]))
    both("reader: opening", 10, lambda journal: in_reader(journal, b"", b""))


# === Hooks and pipes =============================================================================


def record(agent, text, key):
    """Return what an agent's transcript holds for a reply."""
    item = {"type": "AgentMessage", "id": key, "content": [{"type": "Text", "text": text}]}
    blocks = [{"type": "text", "text": text}]
    forms = {
        "claude": {"type": "assistant", "uuid": key, "message": {"content": blocks}},
        "codex": {"type": "event_msg", "payload": {"type": "item_completed", "item": item}},
        "gemini": {"type": "gemini", "id": key, "content": text},
        "copilot": {"type": "assistant.message", "id": key, "data": {"content": text}},
        "qwen": {"type": "assistant", "uuid": key, "message": {"parts": [{"text": text}]}},
    }
    return {"timestamp": datetime.now(timezone.utc).isoformat("T", "milliseconds"), **forms[agent]}


def write_transcript(agent, path, size):
    """Write replies, one in twenty with an intent, and tool results of up to 8 KB."""
    chance = random.Random(size)
    with path.open("w") as file:
        while file.tell() < size:
            text = "intent: Fix the parser (Parser)" if chance.random() < 0.05 else WORDS
            result = {"type": "user", "message": {"content": WORDS * chance.randrange(100)}}
            for item in (record(agent, text, f"{size}-{file.tell()}"), result):
                print(json.dumps(item), file=file)


def time_hooks(agent, size):
    """Time the commands that `setup` registers, beside a Python that only imports."""
    path = Path(f"{agent}-{size}.jsonl").resolve()
    write_transcript(agent, path, size)
    prompt, tool, stop = ("UserPromptSubmit", "PreToolUse", "Stop")
    if agent == "gemini":
        prompt, tool, stop = ("BeforeAgent", "BeforeTool", "AfterAgent")

    def event(name, **fields):
        source = payload(name, session_id=str(size), transcript_path=str(path), **fields)
        command = registered_hook(agent, name)
        return lambda: timed(run, command, source)

    def with_intent():
        said = record(agent, "intent: Test the parser (Parser)", str(time.time_ns()))
        with path.open("a") as file:
            print(json.dumps(said), file=file)
        return event(tool)()

    first_pass = event(prompt)()
    report = event(tool, tool_name=HOOKS[agent][1], tool_input=REPORT)
    bare = [*PLAIN[:3], "-c", "import json, sqlite3"]
    trials = (event(prompt), with_intent, event(tool), report, event(stop))
    row(f"{agent}, {size:,} bytes", first_pass, *compare(15, *trials, lambda: timed(run, bare)))
    path.unlink()


def hooks():
    run([*PLAIN, "setup", *HOOKS])
    row(
        "\nhooks, ms", "first pass", "prompt", "new intent", "tool", "report", "stop", "bare Python"
    )
    for agent in HOOKS:
        for size in (100_000, 100_000_000):
            time_hooks(agent, size)


def pipes():
    row("\nwatch and setup", "ms", "MB")
    for label, line in (
        ("watch, 100 MB of lines", f"{WORDS}\n" * 999 + "intent: Go on\n"),
        ("watch, 100 MB of coloured lines", f"\x1b[32m{WORDS}\x1b[0m\r\n"),
        ("watch, one line of 100 MB", WORDS),
    ):
        Path("stream").write_bytes(line.encode() * (100_000_000 // len(line.encode())))
        command = [launcher(), "watch"]
        row(
            label,
            *compare(3, lambda c=command: timed(run, c, "stream")),
            run_for_memory(command, "stream"),
        )
    setup = [*PLAIN, "setup", *AGENTS]
    row("setup, eight agents", *compare(3, lambda: run([*setup, "--remove"]) or timed(run, setup)))


# === A real agent's turn =========================================================================


def time_turn(machine, agent):
    """Return the time from the model's first request to its last, in a turn of 20 tool calls."""
    script = [{"shell": f"echo {number}"} for number in range(20)] + [{"say": "Finished."}]
    script[0]["say"] = "intent: Count to twenty (Counting)"
    times = [json.loads(request)["time"] for request in machine.turn(agent, script)[1]]
    return (times[20] - times[0]) * 1000


def turns():
    row("\n20 tool calls, ms", "without", "with Progress", "added")
    bare, wired = Machine("bare"), Machine("wired")
    wired.setup()
    for agent in AGENTS:
        times = compare(5, *(lambda m=m, agent=agent: time_turn(m, agent) for m in (bare, wired)))
        row(agent, *times, times[1] - times[0])


def main():
    parts = {part.__name__: part for part in (peers, scale, hooks, pipes, turns)}
    chosen = [parts[name] for name in sys.argv[1:] or parts]
    if peers in chosen:
        install_peers()
    with tempfile.TemporaryDirectory() as scratch:
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=scratch, PATH=path, LANG="C.UTF-8", TERM="xterm")
        run(["git", "init", "-q", f"{scratch}/project"])
        os.chdir(f"{scratch}/project")
        run([*PLAIN, "setup", "claude"])
        print(f"Python {sys.version.split()[0]}, SQLite {sqlite3.sqlite_version}")
        for part in chosen:
            part()


if __name__ == "__main__":
    main()
