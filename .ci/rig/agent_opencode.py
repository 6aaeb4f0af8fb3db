"""opencode, and the OpenAI chat completions API, which other agents borrow from here."""

import json
import time
import uuid


def launch(url, arguments):
    config = {
        "model": "mock/model",
        "enabled_providers": ["mock"],
        "permission": {
            "bash": "allow",
            "external_directory": "allow",
        },  # MCP tools keep their default.
        "provider": {
            "mock": {
                "npm": "@ai-sdk/openai-compatible",
                "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"},
                "models": {"model": {"limit": {"context": 200_000, "output": 8_000}}},
            }
        },
    }
    argv = ["opencode", "--prompt"] if arguments.interactive else ["opencode", "run"]
    argv.append(arguments.prompt)
    if arguments.resume:
        argv.append("--continue")  # On its own screen, opencode then ignores the prompt.
    return argv, {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),  # Merged over the files in HOME.
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
        # With any plugin present, start-up waits for an npm install that retries for 70 s offline.
        "npm_config_offline": "true",
    }


CALLS = {  # For each key of a script, the tool's name and arguments. Other agents pass their own.
    "shell": lambda command: ("bash", {"command": command, "description": "Run a command"}),
    "progress": lambda report: ("progress_progress", report),
    "call": lambda call: (call["name"], call["arguments"]),
}


def answer(path, body, next_step, **calls):
    # Titles and summaries are asked for without tools, or with their use forbidden.
    is_conversation = body.get("tools") and body.get("tool_choice") != "none"
    step = next_step() if is_conversation else {"say": "Summary."}
    return "text/event-stream", stream(step, len(json.dumps(body)) // 4, {**CALLS, **calls})


def stream(step, tokens, calls):
    time.sleep(step.get("wait", 0))
    yield event({"role": "assistant"})
    for key, field in ("think", "reasoning_content"), ("say", "content"):
        text = step.get(key, "")
        for start in range(0, len(text), 8):
            yield event({field: text[start : start + 8]})
    key = next((key for key in calls if key in step), None)
    if key:
        yield call(*calls[key](step[key]))
    time.sleep(
        0.05
    )  # A real stream ends a moment after its tool call, and opencode does not wait for that.
    reason = "tool_calls" if key else "stop"
    yield event(
        {}, reason, {"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1}
    )
    yield "data: [DONE]\n\n"


def call(name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    tool_call = {
        "index": 0,
        "id": f"call_{uuid.uuid4().hex}",
        "type": "function",
        "function": function,
    }
    return event({"tool_calls": [tool_call]})


def event(delta, reason=None, usage=None):
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    return f"data: {json.dumps({'model': 'model', 'choices': [choice], 'usage': usage})}\n\n"
