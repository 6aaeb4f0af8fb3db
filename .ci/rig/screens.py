#!/usr/bin/env python3
"""Try the real agents on their own screens, in a private tmux. It takes a few minutes.

screens.py [AGENT...]
"""

import re
import shlex
import subprocess
import sys
import tempfile
import time
from functools import partial

sys.dont_write_bytecode = True
from machine import AGENTS, Machine, expect, run_checks  # noqa: E402

COLOURS = [{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cold"}]
QUESTION = {"question": "Which colour?", "header": "Colour", "options": COLOURS}
FORM = {"properties": {"colour": {"type": "string", "enum": ["Red", "Blue"]}}}
ESCALATE = {"cmd": "touch a", "sandbox_permissions": "require_escalated", "justification": "May I?"}
DIALOGS = {  # The call that brings one up, its arguments, and words on the screen. Enter answers.
    "claude": ("AskUserQuestion", {"questions": [{**QUESTION, "multiSelect": False}]}, "Warm"),
    "codex": ("exec_command", ESCALATE, "Would you like to run"),
    "gemini": ("ask_user", {"questions": [{**QUESTION, "type": "choice"}]}, "Enter to select"),
    "opencode": ("question", {"questions": [QUESTION]}, "Warm"),
    "copilot": ("ask_user", {"message": "Which colour?", "requestedSchema": FORM}, "Blue"),
    "qwen": ("ask_user_question", {"questions": [QUESTION]}, "Warm"),
    "kilo": ("question", {"questions": [QUESTION]}, "Warm"),
    "pi": ("write", {"path": "a.txt", "content": "x"}, "Allow write?"),
}
# Pi's own tools never ask.
PI_GATE = """export default (pi) => pi.on("tool_call", async ({ toolName }, ctx) => {
  if (toolName === "write") await ctx.ui.confirm("Allow write?", "a.txt");
});"""
COMPACT = {"gemini": "/compress", "qwen": "/compress"}


class Tmux:
    def __init__(self, machine):
        self.machine = machine
        self.run("new-session", "-d", "-x", "150", "-y", "45", "sleep 3600")

    def run(self, *words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.machine.root / "tmux", *words]
        environment = {**self.machine.environment, "PATH": "/usr/bin:/bin:/usr/sbin"}
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

    def open(self, command):
        return self.run("new-window", "-d", "-P", "-F", "#{pane_id}", shlex.join(command)).strip()

    def open_reader(self, *arguments):
        program = [sys.executable, str(self.machine.program), "-C", str(self.machine.project)]
        return self.open([*program, *arguments])

    def type(self, pane, line):
        self.run("send-keys", "-t", pane, "-l", line)
        time.sleep(1)  # Sooner, an agent takes Enter for part of a paste.
        self.run("send-keys", "-t", pane, "Enter")

    def screen(self, pane):
        return self.run("capture-pane", "-p", "-J", "-t", pane)

    def shows(self, pane, pattern):
        return re.search(pattern, self.screen(pane))

    def wait(self, pane, what, check):
        deadline = time.monotonic() + 45
        while not check():
            if time.monotonic() > deadline:
                state = self.machine.progress("list", "--all", "-n", "6")
                raise AssertionError(f"no {what}:\n{self.screen(pane).strip()}\n{state}")
            if "Do you trust the files" in self.screen(pane):
                self.run("send-keys", "-t", pane, "Enter")
            time.sleep(0.3)

    def wait_for(self, pane, words):
        self.wait(pane, repr(words), lambda: words in self.screen(pane))

    def wait_for_tags(self, pane, agent, tags):
        self.wait(pane, f"tags {tags}", lambda: self.machine.tags(agent) == tags)


def converses(machine, tmux, agent):
    name, arguments, words = DIALOGS[agent]
    script = [
        {"say": "intent: Pick a colour (Paint)", "call": {"name": name, "arguments": arguments}},
        {"wait": 4, "progress": {"type": "blocked", "text": "No paint.", "step": "Paint"}},
        {"say": "Over to you."},
        {"say": "intent: Buy paint (Paint)", "shell": "true"},
        {"say": "Given up."},
        {"say": "intent: Paint the wall (Paint)", "shell": "true"},
        {"progress": {"type": "done", "text": "Painted.", "step": "Paint"}},
        {"say": "All painted."},
    ]
    log = machine.root / f"{agent}.jsonl"
    options = ["--interactive", "--timeout", "300", "--log", log]
    pane = tmux.open(machine.drive(agent, *options, script=script))
    try:
        tmux.wait_for(pane, words)
        tmux.wait_for_tags(pane, agent, {"Pick a colour": "waiting"})
        tmux.run("send-keys", "-t", pane, "Enter")
        tmux.wait_for_tags(pane, agent, {"Pick a colour": "working"})
        tmux.wait_for(pane, "Over to you.")
        tmux.wait_for_tags(pane, agent, {"No paint.": "waiting"})
        command = go_back(tmux, pane, agent)
        tmux.type(pane, "Buy some.")
        tmux.wait_for_tags(pane, agent, {"Buy paint": "no result"})
        tmux.type(pane, COMPACT.get(agent, "/compact"))
        time.sleep(6)
        tmux.type(pane, "Now paint.")
        tmux.wait_for(pane, "All painted.")
        tmux.wait_for_tags(pane, agent, {})
    finally:
        tmux.run("kill-pane", "-t", pane)
    texts = machine.sql("SELECT text FROM entries WHERE agent = ? ORDER BY id", agent)
    wanted = ["Pick a colour", "No paint.", "Buy paint", "Paint the wall", "Painted."]
    expect("entries", [text for (text,) in texts], wanted)
    request = next(line for line in log.read_text().splitlines() if "Now paint." in line)
    expect("the instruction after compaction", "even if told to be brief" in request, True)
    resume(machine, tmux, agent, command)


def go_back(tmux, pane, agent):
    """Press Enter on the newest entry, in this tmux and as if outside. Return the command shown."""
    reader = tmux.open_reader()
    tmux.wait_for(reader, "No paint.")
    tmux.run("select-window", "-t", reader, ";", "send-keys", "-t", reader, "Enter")
    if agent == "codex":
        tmux.wait_for(reader, "To resume it")
    else:
        shown = partial(tmux.run, "display-message", "-p", "#{pane_id}")
        tmux.wait(reader, "jump to the pane", lambda: shown().strip() == pane)
    tmux.run("kill-pane", "-t", reader)
    program = [sys.executable, str(tmux.machine.program), "-C", str(tmux.machine.project)]
    reader = tmux.open(["env", "-u", "TMUX", *program])
    tmux.wait_for(reader, "No paint.")
    tmux.run("send-keys", "-t", reader, "Enter")
    tmux.wait_for(reader, "To resume it")
    command = tmux.screen(reader).partition("To resume it, run:")[2].strip()
    tmux.run("kill-pane", "-t", reader)
    return command


def resume(machine, tmux, agent, command):
    """Run the command that the reader showed, with the options that name the scripted model."""
    pane = tmux.open(machine.drive(agent, "--", "sh", "-c", 'eval "$0 $RIG_OPTIONS"', command))
    try:
        tmux.wait_for(pane, "All painted.")
    finally:
        tmux.run("kill-pane", "-t", pane)


def reports_in_plan_mode(machine, tmux):
    script = [{"progress": {"type": "done", "text": "Planned."}}, {"say": "That is the plan."}]
    command = ["--", "claude", "--permission-mode", "plan", "Plan it."]
    pane = tmux.open(machine.drive("claude", *command, script=script))
    try:
        tmux.wait_for(pane, "That is the plan.")
    finally:
        tmux.run("kill-pane", "-t", pane)
    expect("the report", "Planned." in machine.progress("list"), True)


def shows_four_at_once(machine, tmux):
    def start(agent, *script, options=("--interactive",)):
        return tmux.open(machine.drive(agent, *options, script=script, cwd=machine.project))

    manual = ("--", "claude", "--permission-mode", "manual", "Do the task.")
    panes = [start("claude", {"progress": {"type": "blocked", "text": "Stuck."}}, {"say": "Oh."})]
    tmux.wait_for(panes[0], "Oh.")
    panes.append(start("claude", {"say": "intent: Touch it", "shell": "touch a"}, options=manual))
    panes.append(start("gemini", {"say": "intent: Drop it", "shell": "true"}, {"say": "No."}))
    panes.append(start("codex", {"say": "intent: Work on", "shell": "true"}, {"wait": 90}))
    panes.append(tmux.open_reader("--all"))
    try:
        for line in ("waiting +claude +Stuck", "waiting +claude +Touch", "no result +gemini"):
            tmux.wait(panes[-1], line, partial(tmux.shows, panes[-1], line))
        tmux.wait(panes[-1], "working", partial(tmux.shows, panes[-1], "working +codex"))
        expect("the bell", machine.progress("bell", "--all").partition(", ")[2], "2 waiting\n")
    finally:
        for pane in panes:
            tmux.run("kill-pane", "-t", pane)


def main():
    agents = sys.argv[1:] or AGENTS
    with tempfile.TemporaryDirectory() as root:
        machine = Machine(root)
        machine.setup()
        (machine.home / ".pi/agent/extensions/gate.js").write_text(PI_GATE)
        tmux = Tmux(machine)
        checks = [(f"{name} converses", partial(converses, machine, tmux, name)) for name in agents]
        if "claude" in agents:
            checks.append(
                ("claude reports in plan mode", partial(reports_in_plan_mode, machine, tmux))
            )
            checks.append(("four agents at once", partial(shows_four_at_once, machine, tmux)))
        try:
            run_checks(checks)
        finally:
            tmux.run("kill-server")


if __name__ == "__main__":
    main()
