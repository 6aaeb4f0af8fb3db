"""Qwen Code. It speaks chat completions."""

import json

import agent_opencode

# Its suggestions, memory and compaction ask with tools on offer, its classifier with one.
ASIDES = ("[SUGGESTION MODE", "Managed memory has", "You are the component that summarizes")


def launch(url, arguments):
    # Only the shell is pre-approved: MCP tools keep their default permissions.
    argv = ["qwen", "--auth-type=openai", "--allowed-tools=run_shell_command"]
    argv.append("--approval-mode=default")  # Its classifier would get no usable answer.
    if arguments.resume:
        argv.append("--continue")
    argv += ["--prompt-interactive" if arguments.interactive else "--prompt", arguments.prompt]
    return argv, {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": "dummy",
        "OPENAI_MODEL": "model",
        "RIG_OPTIONS": "--auth-type=openai",
        "QWEN_USAGE_STATISTICS_ENABLED": "false",
    }


def answer(path, body, next_step):
    last = json.dumps(body["messages"][-1])
    if len(body.get("tools", [])) == 1 or any(words in last for words in ASIDES):
        body = {}
    return agent_opencode.answer(
        path,
        body,
        next_step,
        shell=lambda command: (
            "run_shell_command",
            {"command": command, "description": "Run a command"},
        ),
        progress=lambda report: ("mcp__progress__progress", report),
    )
