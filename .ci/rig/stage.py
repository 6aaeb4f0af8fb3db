"""A scratch machine with a private tmux, in which agents and the reader run on their screens."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time

from machine import Machine


class Pane:
    def __init__(self, stage, command):
        self.stage, self.tmux = stage, stage.tmux
        opened = self.tmux("new-window", "-dP", "-F#{pane_id} #{pane_tty}", shlex.join(command))
        self.id, self.terminal = opened.split()

    def press(self, *keys):
        self.tmux("send-keys", "-t", self.id, *keys)

    def type(self, line):
        self.press("-l", line)
        time.sleep(1.2)  # Sooner, an agent takes Enter for part of a paste.
        self.press("Enter")

    def screen(self):
        return self.tmux("capture-pane", "-p", "-J", "-t", self.id)

    def wait(self, what, check, seconds=45):
        deadline = time.monotonic() + seconds
        while not check():
            if time.monotonic() > deadline:
                state = self.stage.machine.progress("list", "--all", "-n", "6")
                raise AssertionError(f"no {what}:\n{self.screen().strip()}\n{state}")
            if "Do you trust the files" in self.screen():
                self.press("Enter")
            time.sleep(0.1)

    def wait_for(self, pattern, seconds=45):
        self.wait(repr(pattern), lambda: re.search(pattern, self.screen()), seconds)

    def answer(self, pattern, key="Enter"):
        self.wait_for(pattern)
        time.sleep(1)  # A dialog ignores keys at first.
        self.press(key)

    def processes(self):
        return subprocess.getoutput(f"ps -o pid= -t {self.terminal}").split()

    def close(self):
        """Close the terminal, and wait until what ran on it has gone."""
        states = ["ps", "-o", "stat=", "-p", ",".join(self.processes())]
        self.tmux("kill-pane", "-t", self.id)
        self.wait(
            "exit",
            lambda: not re.search(b"[RSD]", subprocess.run(states, capture_output=True).stdout),
        )

    def kill(self):
        """Kill all that runs in this pane, so that no hook can tell of it."""
        for pid in map(int, reversed(self.processes())):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


class Stage:
    def __init__(self, version):
        self.folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.machine = Machine(self.folder.name, version)
        self.machine.setup()
        self.log = self.machine.log
        self.tmux("new-session", "-d", "-x", "150", "-y", "45", "sleep 3600")
        self.overview = self.reader("--all")

    def tmux(self, *words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.machine.root / "tmux", *words]
        environment = {**self.machine.environment, "PATH": "/usr/bin:/bin:/usr/sbin"}
        environment["RIG_CLOSED"] = os.environ["RIG_CLOSED"]  # So the reader sees the agents.
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

    def reader(self, *arguments, before=()):
        program = [sys.executable, str(self.machine.program), "-C", str(self.machine.project)]
        return Pane(self, [*before, *program, *arguments])

    def start(self, agent, script, *command):
        """Start an agent on its screen: as the rig does, or with this command."""
        options = ["--interactive", "--timeout", "300", "--log", self.log, "--", *command]
        return Pane(self, self.machine.drive(agent, *options, script=script))

    def wait_for_tags(self, pane, agent, tags):
        """Wait until just these entries are open, in `list` and in the open reader."""
        pane.wait(f"tags {tags}", lambda: self.machine.tags(agent) == tags)
        for text, tag in tags.items():
            self.overview.wait_for(f"{tag}.* {agent} .*{text}")

    def keeps_tags(self, pane, agent, tags, seconds=3):
        self.wait_for_tags(pane, agent, tags)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            pane.wait(f"lasting tags {tags}", lambda: self.machine.tags(agent) == tags, seconds=0)

    def gate(self, name):
        """Return the path of a file that a reply or a command waits for."""
        return self.machine.root / name

    def close(self):
        self.tmux("kill-server")
        self.folder.cleanup()
