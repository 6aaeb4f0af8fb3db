"""A scratch machine for the checks: a HOME with Progress installed, and a repository."""

import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from drive import AGENTS_DIR

HERE = Path(__file__).resolve().parent
AGENTS = ["claude", "codex", "gemini", "opencode", "copilot", "qwen", "kilo", "pi"]
VERSIONS = {"opencode2": "opencode", "oldpi": "pi"}  # Other versions, and whose they are.


class Machine:
    def __init__(self, root, version=None):
        self.versions = {VERSIONS[version]: version} if version in VERSIONS else {}
        self.root = Path(root).resolve()
        self.home = self.root / "home"
        self.project = self.root / "shop"
        self.worktree = self.root / "tree"
        self.program = self.home / "my bin" / "it's progress"
        self.journal = self.home / ".config/progress/progress.sqlite3"
        self.log = self.root / "model.jsonl"
        self.launcher = self.home / ".local/share/progress/run"
        self.program.parent.mkdir(parents=True)
        shutil.copy(HERE.parent.parent / "progress.py", self.program)
        self.environment = {"HOME": str(self.home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.environment["RIG_AGENTS"] = str(AGENTS_DIR)
        self.git("init", self.project)
        self.git("-C", self.project, "commit", "--allow-empty", "-m", "Start")
        self.git("-C", self.project, "worktree", "add", "-b", "fix-tax", self.worktree)

    def git(self, *arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", *author, *arguments]
        subprocess.run(command, env=self.environment, check=True, capture_output=True)

    def drive(self, agent, *options, script=(), cwd=None):
        """Return the command that runs an agent, or what follows `--`, on the rig."""
        with tempfile.NamedTemporaryFile("w", dir=self.root, delete=False) as file:
            json.dump(script, file)
        agent = self.versions.get(agent, agent)
        place = ["--home", self.home, "--cwd", cwd or self.worktree, "--script", file.name]
        return [str(word) for word in (sys.executable, HERE / "drive.py", agent, *place, *options)]

    def setup(self, *arguments):
        """Run `setup` where it finds all the agents on PATH."""
        command = self.drive("opencode", "--", sys.executable, self.program, "setup", *arguments)
        return output_of(command)

    def progress(self, *arguments):
        return output_of([self.launcher, *arguments], env=self.environment, cwd=self.project)

    def turn(self, agent, script, *options):
        """Run a headless turn. Return what the agent printed, and each request to the model."""
        self.log.write_text("")
        printed = output_of(self.drive(agent, "--log", self.log, *options, script=script))
        requests = self.log.read_text().splitlines()
        return printed, [line for line in requests if '"tools"' in line]  # Not one for a title.

    def sql(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.journal, timeout=20)) as db:
            return db.execute(statement, values).fetchall()

    def tags(self, agent):
        """Return the tag of each of an agent's open entries, by its text."""
        found = {}
        for line in self.progress("list", "--open", "--all").splitlines():
            *_, text, labels, tag = line.split("  ")
            if agent in labels.strip("[]").split(" · "):
                found[text.strip()] = tag
        return found


def output_of(command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, **options)
    output = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode:
        raise AssertionError(f"status {done.returncode} from {command}:\n{output}")
    return output


def expect(what, found, wanted):
    if found != wanted:
        raise AssertionError(f"{what}: found {found!r}, wanted {wanted!r}")


def run_checks(checks):
    """Run each (name, function), and exit with whether all passed."""
    failed = 0
    for name, check in checks:
        try:
            check()
            print(f"ok      {name}", flush=True)
        except AssertionError as error:
            failed += 1
            print(f"FAILED  {name}: {error}", flush=True)
    print(f"{len(checks) - failed} passed, {failed} failed")
    sys.exit(bool(failed))
