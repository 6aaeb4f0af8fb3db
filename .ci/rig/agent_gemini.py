"""Gemini CLI, and the Gemini API as it expects to hear it."""

import json
import time

MODEL = "gemini-2.5-pro"  # Naming a model skips the routing request.
QUIET = {  # These have no flag or variable.
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
}


def launch(url, arguments):
    settings = arguments.home / ".gemini" / "settings.json"
    if not settings.exists():
        settings.parent.mkdir(exist_ok=True)
        settings.write_text(json.dumps(QUIET))
    # Only the shell is pre-approved: MCP tools keep their default permissions.
    argv = ["gemini", "--allowed-tools=run_shell_command"]
    if arguments.resume:
        argv += ["--resume", "latest"]
    argv += ["--prompt-interactive" if arguments.interactive else "--prompt", arguments.prompt]
    return argv, {
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": "dummy",
        "GEMINI_MODEL": MODEL,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_CLI_AUTH_OVERRIDE": "gemini-api-key",
        "GEMINI_CLI_NO_RELAUNCH": "true",
        "GEMINI_TELEMETRY_ENABLED": "false",
    }


def answer(path, body, next_step):
    tokens = len(json.dumps(body)) // 4
    if ":countTokens" in path:
        return "application/json", [json.dumps({"totalTokens": tokens})]
    if ":streamGenerateContent" not in path:  # Summaries and other side requests do not stream.
        wants_json = body.get("generationConfig", {}).get("responseMimeType") == "application/json"
        return "application/json", [
            response({"text": "{}" if wants_json else "Summary."}, tokens, last=True)
        ]
    return "text/event-stream", stream(next_step(), tokens)


def stream(step, tokens):
    time.sleep(step.get("wait", 0))
    parts = [{"text": step["think"], "thought": True}] if "think" in step else []
    text = step.get("say", "")
    parts += [{"text": text[start : start + 8]} for start in range(0, len(text), 8)]
    if "shell" in step:
        parts.append(
            {"functionCall": {"name": "run_shell_command", "args": {"command": step["shell"]}}}
        )
    elif "progress" in step:
        parts.append({"functionCall": {"name": "mcp_progress_progress", "args": step["progress"]}})
    elif "call" in step:
        parts.append(
            {"functionCall": {"name": step["call"]["name"], "args": step["call"]["arguments"]}}
        )
    for number, part in enumerate(parts or [{"text": ""}], 1):
        yield f"data: {response(part, tokens, last=number >= len(parts))}\n\n"


def response(part, tokens, last):
    candidate = {"content": {"role": "model", "parts": [part]}, "index": 0}
    if last:
        candidate["finishReason"] = "STOP"
    usage = {"promptTokenCount": tokens, "candidatesTokenCount": 1, "totalTokenCount": tokens + 1}
    return json.dumps({"candidates": [candidate], "usageMetadata": usage, "modelVersion": MODEL})
