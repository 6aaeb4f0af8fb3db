"""The same tool at the same durability, for bench.py: as a bare loop, and on the official SDK."""

import json
import sqlite3
import sys
import time

db = sqlite3.connect(f"{sys.argv[1]}.sqlite3", isolation_level=None, check_same_thread=False)
db.executescript("""
    PRAGMA synchronous=EXTRA; PRAGMA fullfsync=ON;
    CREATE TABLE IF NOT EXISTS entries(id INTEGER PRIMARY KEY AUTOINCREMENT,
        project, created_ms, kind, text, step, agent, worktree)""")


def progress(type: str, text: str, step: str = "") -> str:
    """Add an entry to the journal."""
    row = ("/project", time.time_ns() // 1_000_000, type, text, step, "bench")
    cursor = db.execute("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, NULL)", row)
    return json.dumps({"id": cursor.lastrowid})


if sys.argv[1] == "sdk":
    from mcp.server import MCPServer

    server = MCPServer("progress")
    server.tool()(progress)
    server.run()
else:
    for request in map(json.loads, sys.stdin):
        result = {"tools": []}
        if request["method"] == "tools/call":
            receipt = progress(**request["params"]["arguments"])
            result = {"content": [{"type": "text", "text": receipt}]}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
