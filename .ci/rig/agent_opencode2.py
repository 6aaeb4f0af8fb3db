"""opencode 2. Its command is version 1's, and its plugins run in a service of their own."""

import json

import agent_opencode


def launch(url, arguments):
    argv, variables = agent_opencode.launch(url, arguments)
    # The service dies with the rig, so it is left a moment for its last hooks.
    return ["sh", "-c", '"$@"; status=$?; sleep 2; exit $status', "sh", *argv], variables


def answer(path, body, next_step):
    if "You MUST use this format" in json.dumps(body["messages"][-1]):  # It wants a summary.
        return agent_opencode.answer(path, body, lambda: {"say": "## Objective\nA summary."})
    return agent_opencode.answer(
        path, body, next_step, shell=lambda command: ("shell", {"command": command})
    )
