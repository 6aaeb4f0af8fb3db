"""Pi, which speaks the OpenAI chat completions API. It needs Node 22.19 or later."""

import json
from functools import partial

import agent_opencode

answer = partial(
    agent_opencode.answer,
    shell=lambda command: ("bash", {"command": command}),
    progress=lambda report: ("mcp__progress__progress", report),
)


def launch(url, arguments):
    mock = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "dummy"}
    models = arguments.home / ".pi" / "agent" / "models.json"
    models.parent.mkdir(parents=True, exist_ok=True)
    models.write_text(json.dumps({"providers": {"mock": {**mock, "models": [{"id": "model"}]}}}))
    argv = ["pi", "--model", "mock/model"]
    if arguments.resume:
        argv.append("--continue")
    if not arguments.interactive:
        argv.append("--print")
    return [*argv, arguments.prompt], {"PI_OFFLINE": "1", "RIG_OPTIONS": "--model mock/model"}
