"""Codex CLI, and the OpenAI Responses API that it speaks."""

import json
import shlex
import time
import uuid


def launch(url, arguments):
    settings = [
        'model_provider="mock"',
        f'model_providers.mock={{name="mock", base_url="{url}/v1", env_key="MOCK_KEY"}}',
        f'projects={{{json.dumps(str(arguments.cwd))}={{trust_level="trusted"}}}}',
        "check_for_update_on_startup=false",
        "analytics.enabled=false",
        "features.plugins=false",
    ]
    options = [word for setting in settings for word in ("-c", setting)]
    # Stands for the user's one-time approval of the hooks in this scratch HOME.
    options.append("--dangerously-bypass-hook-trust")
    argv = ["codex"] if arguments.interactive else ["codex", "exec", "--skip-git-repo-check"]
    if arguments.resume:
        argv += ["resume", "--last"]
    variables = {"MOCK_KEY": "dummy-key", "MOCK_URL": url, "RIG_OPTIONS": shlex.join(options)}
    return [*argv, *options, arguments.prompt], variables


def answer(path, body, next_step):
    step = next_step() if is_conversation(body) else {"say": "OK"}
    return "text/event-stream", stream(step, tool_call(step, body))


def is_conversation(body):
    # Titles come from a thread of their own, and a compaction is another kind of request.
    if "risk_level" in json.dumps(body):  # Its automatic reviewer.
        return True
    turn = json.loads(body.get("client_metadata", {}).get("x-codex-turn-metadata", "{}"))
    return turn.get("request_kind") == "turn" and turn.get("thread_source") in ("user", "subagent")


def stream(step, call):
    time.sleep(step.get("wait", 0))
    response = {"id": new_id("resp")}
    yield event("created", response=response)
    if "think" in step:
        item = {"type": "reasoning", "id": new_id("rs"), "summary": []}
        yield event("output_item.added", item=item)
        yield from deltas(
            "reasoning_summary_text", step["think"], item_id=item["id"], summary_index=0
        )
        item["summary"].append({"type": "summary_text", "text": step["think"]})
        yield event("output_item.done", item=item)
    if "say" in step:
        phase = "commentary" if call else "final_answer"
        item = {
            "type": "message",
            "id": new_id("msg"),
            "role": "assistant",
            "phase": phase,
            "content": [],
        }
        yield event("output_item.added", item=item)
        yield from deltas("output_text", step["say"], item_id=item["id"])
        item["content"].append({"type": "output_text", "text": step["say"]})
        yield event("output_item.done", item=item)
    if call:
        yield event("output_item.done", item={**call, "call_id": new_id("call")})
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    yield event("completed", response={**response, "usage": usage})


def tool_call(step, body):
    if "shell" in step:
        call = {"name": "exec_command", "arguments": {"cmd": step["shell"]}}
    elif "progress" in step:
        call = {"namespace": "mcp__progress", "name": "progress", "arguments": step["progress"]}
    elif "call" in step:
        call = step["call"]
    else:
        return None
    arguments = json.dumps(call["arguments"])
    offered = offered_tools(body)
    if "exec" not in offered or call["name"] in offered:
        return {"type": "function_call", "id": new_id("fc"), **call, "arguments": arguments}
    # "Code mode", the default: most tools are reached from JavaScript given to `exec`.
    name = "__".join(call[key] for key in ("namespace", "name") if key in call)
    source = f"text(await tools.{name}({arguments}))"
    return {"type": "custom_tool_call", "id": new_id("ctc"), "name": "exec", "input": source}


def offered_tools(body):
    tools = [tool for holder in [body, *body.get("input", [])] for tool in holder.get("tools", [])]
    return {member.get("name") for tool in tools for member in tool.get("tools", [tool])}


def deltas(kind, text, **fields):
    for start in range(0, len(text), 8):
        time.sleep(0.005)
        yield event(f"{kind}.delta", delta=text[start : start + 8], **fields)


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def event(kind, **fields):
    return f"event: response.{kind}\ndata: {json.dumps({'type': f'response.{kind}', **fields})}\n\n"
