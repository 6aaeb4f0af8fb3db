#!/usr/bin/env python3
"""Put every real agent through the same headless scenario, with all of them wired in one HOME.

headless.py [AGENT...]

Another version of an agent has a HOME of its own.
"""

import json
import shutil
import sys
import tempfile
from functools import partial

sys.dont_write_bytecode = True
from machine import AGENTS, VERSIONS, Machine, expect, run_checks  # noqa: E402

INSTRUCTION = "even if told to be brief"
TOOL = "Add to the journal that the user reads"
THEIR_FILES = {
    ".codex/config.toml": '# Mine.\nmodel_reasoning_effort = "low"\n',
    ".codex/hooks.json": {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}},
    ".copilot/mcp-config.json": {"mcpServers": {"idle": {"command": "true", "args": []}}},
}
TASK = [
    {"think": "intent: Only a thought", "say": "intent: Fix the parser (Parser)", "shell": "true"},
    {
        "say": "Next.\n\n**Intent:** Test the parser (Tests)",
        "progress": {"type": "done", "text": "The parser accepts empty files.", "step": "Parser"},
    },
    {"progress": {"type": "blocked", "text": "The tests need a password.", "step": "Tests"}},
    {"say": "intent: Write the manual (Manual)"},
]
ENTRIES = [
    ("intent", "Fix the parser", "Parser"),
    ("intent", "Test the parser", "Tests"),
    ("done", "The parser accepts empty files.", "Parser"),
    ("blocked", "The tests need a password.", "Tests"),
    ("intent", "Write the manual", "Manual"),
]
ERRAND = [  # Qwen sometimes loses the output of a command that exits at once.
    {"say": "intent: Run an errand", "shell": 'echo 4200"0"42; sleep 0.5'},
    {"say": "All over."},
]


def entries_after(machine, entry_id):
    sql = "SELECT kind, text, step, agent, project, worktree FROM entries WHERE id > ? ORDER BY id"
    return machine.sql(sql, entry_id)


def newest_id(machine):
    return machine.sql("SELECT ifnull(max(id), 0) FROM entries")[0][0]


def files_a_task_in_order(machine, agent):
    before = newest_id(machine)
    _, requests = machine.turn(agent, TASK)
    source = (agent, str(machine.project), "fix-tax")
    expect("entries", entries_after(machine, before), [(*each, *source) for each in ENTRIES])
    open_entries = {"The tests need a password.": "waiting", "Write the manual": "no result"}
    expect("tags", machine.tags(agent), open_entries)
    expect("the tool is offered", TOOL in requests[-1], True)
    expect("the instruction is given", INSTRUCTION in requests[-1], True)
    asides = [line for line in machine.log.read_text().splitlines() if line not in requests]
    if agent in ("opencode", "kilo"):
        expect("a request for a title has it", INSTRUCTION in "".join(asides), False)
    expect("faults", "!" in machine.progress("status"), False)


def resumes(machine, agent):
    before = newest_id(machine)
    script = [{"progress": {"type": "done", "text": "The manual is written."}}, {"say": "Done."}]
    _, requests = machine.turn(agent, script, "--resume", "--prompt", "Here is the password.")
    texts = [text for _, text, *_ in entries_after(machine, before)]
    expect("entries", texts, ["The manual is written."])
    expect("tags", machine.tags(agent), {})
    since_prompt = requests[-1].rpartition("Write the manual (Manual)")[2]
    expect("the instruction comes again", INSTRUCTION in since_prompt, True)


def runs_an_errand(machine, agent):
    printed, requests = machine.turn(agent, ERRAND)
    expect("the tool ran", "4200042" in "".join(requests), True)
    expect("the turn ended", "All over." in printed, True)
    expect("the model was asked again", "The script has ended" in printed, False)
    return requests


def switch(machine, position, agent):
    machine.progress(position, agent)
    # Copilot offers the tools of its last run until the server has answered, which is a race.
    shutil.rmtree(machine.home / ".cache/copilot/mcp-tools", ignore_errors=True)


def leaves_no_trace_while_off(machine, agent):
    switch(machine, "off", agent)
    before = {path: path.read_bytes() for path in machine.journal.parent.iterdir()}
    try:
        requests = "".join(runs_an_errand(machine, agent))
        after = {path: path.read_bytes() for path in machine.journal.parent.iterdir()}
    finally:
        switch(machine, "on", agent)
    expect("the journal's folder is as it was", after == before, True)
    expect("tool and instruction", (TOOL in requests, INSTRUCTION in requests), (False, False))


def works_without_the_file(machine, agent):
    aside = machine.program.rename(machine.root / "aside")
    try:
        runs_an_errand(machine, agent)
    finally:
        aside.rename(machine.program)


def works_with_a_damaged_journal(machine, agent):
    good = machine.journal.read_bytes()
    machine.journal.write_bytes(b"garbage" * 999)
    try:
        _, requests = machine.turn(agent, TASK)
    finally:
        machine.journal.write_bytes(good)
        machine.setup()  # This clears the failures.
    expect("the model is told why", "is damaged" in "".join(requests), True)


def is_left_as_it_was(machine, texts):
    machine.setup("--remove")
    for name, text in texts.items():
        expect(name, (machine.home / name).read_text(), text)
    settings = [
        path for path in machine.home.rglob("*") if path.suffix in (".json", ".js", ".toml")
    ]
    wired = [path for path in settings if path.is_file() and b"progress/run" in path.read_bytes()]
    expect("files that name the launcher", wired, [])
    expect("the launcher is there", (machine.home / ".local/share/progress").exists(), False)


def files_intents_without_the_tool(machine, agent):
    runs_an_errand(machine, agent)
    expect("tags", machine.tags(agent), {"Run an errand": "no result"})


def lived_in(root, version=None):
    """Return a machine that is set up, and the text of each file that the person had before."""
    machine, texts = Machine(root, version), {}
    for name, content in THEIR_FILES.items():
        texts[name] = content if isinstance(content, str) else json.dumps(content, indent=2)
        (machine.home / name).parent.mkdir(exist_ok=True)
        (machine.home / name).write_text(texts[name])
    machine.setup()
    return machine, texts


def main():
    scenario = (
        files_a_task_in_order,
        resumes,
        leaves_no_trace_while_off,
        works_with_a_damaged_journal,
        works_without_the_file,  # Last, as Claude then leaves the server alone for a while.
    )
    with tempfile.TemporaryDirectory() as root:
        (shared, texts), checks = lived_in(f"{root}/shared"), []
        for name in sys.argv[1:] or [*AGENTS, *VERSIONS]:
            machine = lived_in(f"{root}/{name}", name)[0] if name in VERSIONS else shared
            for step in [files_intents_without_the_tool] if name == "oldpi" else scenario:
                check = partial(step, machine, VERSIONS.get(name, name))
                checks.append((f"{name} {step.__name__.replace('_', ' ')}", check))
        run_checks([*checks, ("each is left as it was", partial(is_left_as_it_was, shared, texts))])


if __name__ == "__main__":
    main()
