"""GitHub Copilot CLI, offline with a provider of one's own. It speaks chat completions."""

import agent_opencode


def launch(url, arguments):
    # Only the shell is pre-approved: MCP tools keep their default permissions.
    argv = ["copilot", "--allow-tool=shell"]
    if arguments.resume:
        argv.append("--continue")
    argv += ["--interactive" if arguments.interactive else "--prompt", arguments.prompt]
    return argv, {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
        "COPILOT_PROVIDER_API_KEY": "dummy",
        "COPILOT_MODEL": "model",
    }


def answer(path, body, next_step):
    return agent_opencode.answer(
        path, body, next_step, progress=lambda report: ("progress-progress", report)
    )
