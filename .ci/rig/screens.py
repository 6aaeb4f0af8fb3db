#!/usr/bin/env python3
"""Try the real agents on their own screens, with tmux and the reader inside the rig.

screens.py [AGENT...] [CASE...]
"""

import contextlib
import json
import sys
import time
from functools import partial

sys.dont_write_bytecode = True
from drive import close_off  # noqa: E402
from machine import AGENTS, VERSIONS, expect, run_checks  # noqa: E402
from stage import Pane, Stage  # noqa: E402


def call(tool, **arguments):
    return {"call": {"name": tool, "arguments": arguments}}


def report(kind, text, **more):
    return {"progress": {"type": kind, "text": text, **more}}


def until(gate):
    return f"until [ -e {gate} ]; do sleep 0.2; done"


def subagent(**more):
    return call(
        "Agent", description="Help", prompt="HELPER", subagent_type="general-purpose", **more
    )


COLOURS = [{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cold"}]
QUESTION = {"question": "Which colour?", "header": "Colour", "options": COLOURS}
FORM = {"properties": {"colour": {"type": "string", "enum": ["Red", "Blue"]}}}
ESCALATE = {"sandbox_permissions": "require_escalated", "justification": "May I?"}
DIALOGS = {  # The call that brings one up, words on the screen, and what Progress calls it.
    "claude": (
        call("AskUserQuestion", questions=[{**QUESTION, "multiSelect": False}]),
        "Warm",
        "AskUserQuestion",
    ),
    "codex": (call("exec_command", cmd="touch a", **ESCALATE), "Would you like to run", "Bash"),
    "gemini": (call("ask_user", questions=[{**QUESTION, "type": "choice"}]), "Warm", "ask_user"),
    "opencode": (call("question", questions=[QUESTION]), "Warm", "question"),
    "copilot": (call("ask_user", message="Which?", requestedSchema=FORM), "Blue", "question"),
    "qwen": (call("ask_user_question", questions=[QUESTION]), "Warm", "ask_user_question"),
    "kilo": (call("question", questions=[QUESTION]), "Warm", "question"),
    "pi": (call("write", path="a.txt", content="x"), "Allow write", "dialog"),
}
MANUAL = ["claude", "--permission-mode", "manual", "Do the task."]
PERMISSIONS = {  # The command under which the shell needs one, and words on the screen.
    "claude": (MANUAL, "Do you want to proceed"),
    "gemini": (["gemini", "--prompt-interactive", "Do the task."], "Allow execution"),
    "copilot": (["copilot", "--interactive", "Do the task."], "Do you want to (run|allow)"),
}
# Pi's own tools never ask.
PI_GATE = """export default (pi) => pi.on("tool_call", async ({ toolName }, ctx) => {
  if (toolName === "write") await ctx.ui.confirm("Allow write?", "a.txt");
});"""
COMPACT = {"gemini": "/compress", "qwen": "/compress"}
INTENT = {"say": "intent: Pick a colour (Paint)"}
WAITING, WORKING, DROPPED = ({"Pick a colour": tag} for tag in ("waiting", "working", "no result"))
SCREENS = [*AGENTS, "opencode2"]
CASES = []


def case(*agents):
    return lambda function: CASES.append((function, agents)) or function


# === Every agent =================================================================================


@case(*SCREENS)
def converses(stage, agent):
    asking, words, _ = DIALOGS[agent]
    script = [
        {**INTENT, **asking},
        {"until": str(stage.gate("go")), **report("blocked", "No paint.", step="Paint")},
        {"say": "Over to you."},
        {"say": "intent: Buy paint (Paint)", "shell": "true"},
        {"say": "Given up."},
        {"say": "intent: Paint the wall (Paint)", "shell": "true"},
        report("done", "Painted.", step="Paint"),
        {"say": "All painted."},
    ]
    pane, machine = stage.start(agent, script), stage.machine
    pane.wait_for(words)
    stage.wait_for_tags(pane, agent, WAITING)
    pane.answer(words)
    stage.wait_for_tags(pane, agent, WORKING)
    stage.gate("go").touch()
    pane.wait_for("Over to you.")
    stage.wait_for_tags(pane, agent, {"No paint.": "waiting"})
    if not machine.versions:  # opencode 2's service has no terminal.
        goes_to_the_pane(stage, pane)
    pane.type("Buy some.")
    stage.wait_for_tags(pane, agent, {"Buy paint": "no result"})
    expect("the bell, after the person was there", machine.progress("bell"), "1 new\n")
    pane.type(COMPACT.get(agent, "/compact"))
    time.sleep(6)
    pane.type("Now paint.")
    pane.wait_for("All painted.")
    stage.wait_for_tags(pane, agent, {})
    pane.close()
    texts = [text for (text,) in machine.sql("SELECT text FROM entries ORDER BY id")]
    expect(
        "entries", texts, ["Pick a colour", "No paint.", "Buy paint", "Paint the wall", "Painted."]
    )
    request = next(line for line in stage.log.read_text().splitlines() if "Now paint." in line)
    expect("the instruction after compaction", "even if told to be brief" in request, True)
    resumes(stage, agent, "All painted.")


def goes_to_the_pane(stage, pane):
    """Press Enter on the newest entry, in this tmux and as if outside."""
    inside, outside = stage.reader(), stage.reader(before=["env", "-u", "TMUX"])
    for reader in (outside, inside):
        reader.wait_for("help")
        stage.tmux("select-window", "-t", reader.id)
        reader.press("Enter")
    outside.wait_for(f"Still open on {pane.terminal.removeprefix('/dev/')}, in ")
    shown = partial(stage.tmux, "display-message", "-p", "#{pane_id}")
    inside.wait("jump to the pane", lambda: shown().strip() == pane.id)
    inside.close()
    outside.close()


def resumes(stage, agent, words):
    """Run the command that the reader shows, with the options that name the scripted model."""
    reader = stage.reader()
    reader.wait("command", lambda: "To resume it" in reader.screen() or reader.press("Enter"))
    command = reader.screen().partition("To resume it, run:")[2].strip()
    pane = stage.start(agent, [], "sh", "-c", 'eval "$0 $RIG_OPTIONS"', command)
    pane.wait_for(words, seconds=120)  # Kilo may wait a minute for a lock that it left behind.


def is_dropped_until_read(stage, agent):
    stage.wait_for_tags(stage.overview, agent, DROPPED)
    stage.reader().answer("no result", "q")
    stage.wait_for_tags(stage.overview, agent, {})


@case(*AGENTS)
def is_killed_at_a_dialog(stage, agent):
    pane = stage.start(agent, [{**INTENT, **DIALOGS[agent][0]}])
    stage.wait_for_tags(pane, agent, WAITING)
    pane.kill()
    is_dropped_until_read(stage, agent)


@case(*AGENTS)
def loses_its_terminal_in_a_turn(stage, agent):
    pane = stage.start(agent, [{**INTENT, "shell": "true"}, {"until": str(stage.gate("never"))}])
    stage.wait_for_tags(pane, agent, WORKING)
    pane.close()
    is_dropped_until_read(stage, agent)


@case(*SCREENS)
def asks_before_any_entry_and_after_a_done(stage, agent):
    asking, words, about = DIALOGS[agent]
    go = {"until": str(stage.gate("go"))}
    pane = stage.start(agent, [asking, {**go, **report("done", "Picked.")}, asking])
    stage.wait_for_tags(pane, agent, {about: "waiting"})
    expect("the bell", stage.machine.progress("bell"), "1 waiting\n")
    pane.answer(words)
    stage.wait_for_tags(pane, agent, {})
    stage.gate("go").touch()
    stage.wait_for_tags(pane, agent, {about: "waiting"})
    expect("the bell", stage.machine.progress("bell"), "1 new, 1 waiting\n")


# === What no hook tells ==========================================================================


@case("claude", "gemini", "copilot")
def is_refused_with_esc(stage, agent):
    command, words = PERMISSIONS[agent]
    pane = stage.start(agent, [{**INTENT, "shell": "touch a"}], *command)
    stage.wait_for_tags(pane, agent, WAITING)
    pane.answer(words, "Escape")
    stage.wait_for_tags(pane, agent, DROPPED)


@case("claude", "copilot")
def runs_a_long_command_that_was_approved(stage, agent):
    command, words = PERMISSIONS[agent]
    pane = stage.start(agent, [{**INTENT, "shell": "touch a; tail -f a"}], *command)
    stage.wait_for_tags(pane, agent, WAITING)
    pane.answer(words)
    stage.keeps_tags(pane, agent, WORKING)
    expect("it is still running", "The script has ended" in pane.screen(), False)


@case("codex")
def meets_its_usage_limit(stage, agent):
    limit = {"status": 429, "error": {"type": "usage_limit_reached", "message": "No more."}}
    script = [{**INTENT, "shell": "true"}, {"until": str(stage.gate("go")), **limit}]
    pane = stage.start(agent, script)
    stage.wait_for_tags(pane, agent, WORKING)
    stage.gate("go").touch()
    stage.wait_for_tags(pane, agent, DROPPED)


@case("codex")
def asks_its_automatic_reviewer(stage, agent):
    verdict = {"risk_level": "low", "user_authorization": "high", "outcome": "allow"}
    review = {"until": str(stage.gate("go")), "say": json.dumps({**verdict, "rationale": "Fine."})}
    script = {"": [{**INTENT, **DIALOGS[agent][0]}, {"say": "Allowed."}], "risk_level": [review]}
    command = 'eval "codex $RIG_OPTIONS -c approvals_reviewer=auto_review Go"'
    pane = stage.start(agent, script, "sh", "-c", command)
    pane.wait("review", lambda: stage.log.exists() and "risk_level" in stage.log.read_text())
    stage.keeps_tags(pane, agent, WORKING)
    stage.gate("go").touch()
    pane.wait_for("Allowed.")


@case("codex")
def pursues_a_goal(stage, agent):
    script = [{**INTENT, "shell": "true"}, {"until": str(stage.gate("never"))}]
    pane = stage.start(agent, script, "sh", "-c", 'eval "codex $RIG_OPTIONS"')
    pane.wait_for("Ask Codex")
    pane.type("/goal Paint the wall")
    stage.wait_for_tags(pane, agent, WORKING)


# === opencode ====================================================================================


@case("opencode", "opencode2")
def asks_for_any_tool_but_ours(stage, agent):
    (stage.machine.worktree / "opencode.json").write_text('{"permission": {"*": "ask"}}')
    path = "path" if stage.machine.versions else "filePath"
    script = [report("done", "Planned."), {**INTENT, **call("write", content="x", **{path: "a"})}]
    pane = stage.start(agent, script)
    stage.wait_for_tags(pane, agent, WAITING)
    stage.overview.wait_for("edit · Pick a colour")
    pane.answer("Permission required")
    stage.wait_for_tags(pane, agent, DROPPED)


@case("opencode2")
def serves_two_projects_from_one_service(stage, agent):
    machine, other = stage.machine, stage.machine.root / "api"
    machine.git("init", other)
    script = {  # The service keeps the model of the screen that started it.
        "": [{**INTENT, **DIALOGS[agent][0]}],
        "OTHER": [{"say": "intent: Page it", **report("done", "Paged.")}, {"say": "All paged."}],
    }
    first = stage.start(agent, script)
    stage.wait_for_tags(first, agent, WAITING)
    command = machine.drive(agent, "--interactive", "--prompt", "OTHER", cwd=other)
    Pane(stage, command).wait_for("All paged.")
    stage.keeps_tags(first, agent, WAITING)
    wanted = [("Pick a colour", machine.project), ("Page it", other), ("Paged.", other)]
    found = machine.sql("SELECT text, project FROM entries ORDER BY id")
    expect("entries", found, [(text, str(project)) for text, project in wanted])
    expect("processes", machine.sql("SELECT count(DISTINCT process) FROM conversations"), [(1,)])


# === Claude's work in the background =============================================================


@case("claude")
def waits_for_a_background_command(stage, agent):
    waiting = call("Bash", command=until(stage.gate("go")), run_in_background=True)
    script = [report("blocked", "No paint."), {**INTENT, **waiting}, {"say": "Idle."}]
    pane = stage.start(agent, [*script, {"say": "Woken."}])
    pane.wait_for("Idle.")
    stage.keeps_tags(pane, agent, {"No paint.": "waiting", **WORKING})
    stage.gate("go").touch()
    pane.wait_for("Woken.")
    stage.keeps_tags(pane, agent, {"No paint.": "waiting", **DROPPED})


@case("claude")
def has_a_subagent_that_asks(stage, agent):
    command, words = PERMISSIONS[agent]
    go, never = ({"until": str(stage.gate(name))} for name in ("go", "never"))
    script = {
        "": [{**INTENT, **subagent()}, {**go, "shell": "ls"}, {"say": "Idle."}],
        "HELPER": [{"shell": "touch a"}, never],
    }
    pane = stage.start(agent, script, *command)
    stage.wait_for_tags(pane, agent, WAITING)
    stage.gate("go").touch()
    stage.keeps_tags(pane, agent, WAITING, seconds=8)  # Past the agent's stop and a second notice.
    pane.answer(words)
    pane.wait_for("Idle.")
    stage.keeps_tags(pane, agent, WORKING)


@case("claude")
def hears_from_a_subagent(stage, agent):
    message = call("SendMessage", to="main", summary="News", message="Some news.")
    script = {
        "": [report("blocked", "No paint."), subagent(name="aide"), {"say": "Idle."}],
        "HELPER": [
            {"until": str(stage.gate("go")), **message},
            {"until": str(stage.gate("never"))},
        ],
    }
    pane = stage.start(agent, script, *MANUAL)
    pane.wait_for("Idle.")
    stage.gate("go").touch()
    pane.wait_for("The script has ended.")
    stage.keeps_tags(pane, agent, {"No paint.": "waiting"})


@case("claude")
def wakes_on_a_schedule(stage, agent):
    cron = call("CronCreate", cron="* * * * *", prompt="Check the paint.", recurring=True)
    pane = stage.start(agent, [report("blocked", "No paint."), cron, {"say": "Idle."}], *MANUAL)
    pane.wait_for("The script has ended.", seconds=150)
    stage.keeps_tags(pane, agent, {"No paint.": "waiting"})


# === Claude's modes and folders ==================================================================


@case("claude")
def reports_in_plan_mode_and_goes_on_with_a_cleared_context(stage, agent):
    (stage.machine.home / ".claude/settings.json").write_text(
        '{"showClearContextOnPlanAccept": true}'
    )
    script = [
        report("done", "Planned."),
        call("Write", file_path="$PLAN", content="Paint it."),
        call("ExitPlanMode"),
        {**INTENT, "shell": "ls"},
        {"until": str(stage.gate("never"))},
    ]
    pane = stage.start(agent, script, "claude", "--permission-mode", "plan", "Plan it.")
    stage.wait_for_tags(pane, agent, {"ExitPlanMode": "waiting"})
    pane.answer("clear context")
    stage.wait_for_tags(pane, agent, WORKING)
    expect("the report", "Planned." in stage.machine.progress("list"), True)


@case("claude")
def is_resumed_under_its_variable(stage, agent):
    machine = stage.machine
    moved = f"CLAUDE_CONFIG_DIR={machine.root}/moved"
    script = 'cp ~/.claude.json "$CLAUDE_CONFIG_DIR" && "$@" setup claude && claude Go'
    (machine.root / "moved").mkdir()
    command = ["env", moved, "sh", "-c", script, "sh", sys.executable, machine.program]
    pane = stage.start(agent, [report("done", "Painted."), {"say": "All painted."}], *command)
    pane.wait_for("All painted.")
    pane.type("/exit")
    pane.wait("watched report", lambda: machine.progress("count") == "0\n")
    resumes(stage, agent, "All painted.")


def perform(function, agent):
    with contextlib.closing(Stage(agent)) as stage:
        (stage.machine.home / ".pi/agent/extensions/gate.js").write_text(PI_GATE)
        function(stage, VERSIONS.get(agent, agent))


def main():
    close_off()
    agents = [word for word in sys.argv[1:] if word in SCREENS] or SCREENS
    names = [word for word in sys.argv[1:] if word not in SCREENS]
    checks = [
        (f"{agent} {function.__name__.replace('_', ' ')}", partial(perform, function, agent))
        for agent in agents
        for function, its_agents in CASES
        if agent in its_agents and (not names or function.__name__ in names)
    ]
    run_checks(checks)


if __name__ == "__main__":
    main()
