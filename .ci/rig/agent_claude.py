"""Claude Code, and the Anthropic Messages API that it speaks."""

import json
import re
import time
import uuid

KEY = "dummy-key"
PROGRESS = "mcp__progress__progress"
# Recent models send what they say between tool calls as a thinking block with this signature.
NARRATION = "CAISDQoLQgluYXJyYXRpb24="


def launch(url, arguments):
    # No flag skips the first-run questions, so their answers are merged into the state file.
    path = arguments.home / ".claude.json"
    state = json.loads(path.read_text()) if path.exists() else {}
    state["hasCompletedOnboarding"] = True
    state["customApiKeyResponses"] = {"approved": [KEY], "rejected": []}
    project = state.setdefault("projects", {}).setdefault(str(arguments.cwd), {})
    project["hasTrustDialogAccepted"] = True
    path.write_text(json.dumps(state, indent=2))

    argv = ["claude", "--allowedTools=Bash"]
    if arguments.resume:
        argv.append("--continue")
    if not arguments.interactive:
        argv.append("--print")
    return [*argv, arguments.prompt], {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
    }


def answer(path, body, next_step):
    if "count_tokens" in path:
        return "application/json", ['{"input_tokens": 100}']
    step = next_step() if is_conversation(body) else {"say": "OK"}
    if "progress" in step:  # A plugin's tool has a longer name.
        offered = (
            tool["name"] for tool in body["tools"] if tool["name"].endswith("progress__progress")
        )
        step["call"] = {"name": next(offered, PROGRESS), "arguments": step["progress"]}
    plan = re.search(r"/[^ `\"]+/plans/[\w-]+\.md", json.dumps(body))
    if plan:
        step = json.loads(json.dumps(step).replace("$PLAN", plan[0]))
    message = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": body.get("model"),
        "content": [],
        "usage": {"input_tokens": 100, "output_tokens": 10},
    }
    if not body.get("stream"):
        message.update(content=[{"type": "text", "text": "OK"}], stop_reason="end_turn")
        return "application/json", [json.dumps(message)]
    return "text/event-stream", stream(message, step)


def is_conversation(body):
    # Titles are asked for without tools; a compaction keeps them and forbids their use.
    if not (body.get("tools") and body.get("stream")):
        return False
    return "Respond with TEXT ONLY" not in json.dumps(body["messages"][-1])


def stream(message, step):
    time.sleep(step.get("wait", 0))
    yield event("message_start", message=message)
    stop_reason = "end_turn"
    for index, (block, deltas) in enumerate(blocks(step)):
        yield event("content_block_start", index=index, content_block=block)
        for delta in deltas:
            time.sleep(0.005)
            yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
        if block["type"] == "tool_use":
            stop_reason = "tool_use"
    yield event("message_delta", delta={"stop_reason": stop_reason}, usage=message["usage"])
    yield event("message_stop")


def blocks(step):
    if "think" in step:
        yield thinking(step["think"], "dummy")
    if "narrate" in step:
        yield thinking(step["narrate"], NARRATION)
    if "say" in step:
        yield {"type": "text", "text": ""}, pieces("text_delta", "text", step["say"])
    if "shell" in step:
        yield tool_use("Bash", {"command": step["shell"]})
    elif "call" in step:
        yield tool_use(step["call"]["name"], step["call"]["arguments"])


def thinking(text, signature):
    deltas = pieces("thinking_delta", "thinking", text)
    deltas.append({"type": "signature_delta", "signature": signature})
    return {"type": "thinking", "thinking": "", "signature": ""}, deltas


def tool_use(name, arguments):
    block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": {}}
    return block, pieces("input_json_delta", "partial_json", json.dumps(arguments))


def pieces(kind, key, text):
    return [{"type": kind, key: text[start : start + 8]} for start in range(0, len(text), 8)]


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"
