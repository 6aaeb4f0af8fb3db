"""Drive the server with the official MCP Python SDK, in both eras of the protocol."""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters

PROGRAM = str(Path(__file__).resolve().parent.parent / "progress.py")
REPORT = {"type": "done", "text": "The parser accepts empty files.", "step": "Parser"}


async def check(mode, version, folder):
    command = [PROGRAM, "--home", folder, "-C", folder]
    server = StdioServerParameters(command=sys.executable, args=[*command, "serve"])

    def switch_off():
        subprocess.run([sys.executable, *command, "off"], check=True, capture_output=True)

    async with Client(server, mode=mode) as client:
        assert client.protocol_version == version, client.protocol_version
        assert [tool.name for tool in (await client.list_tools()).tools] == ["progress"]
        for receipt in ('{"id": 1}', '{"id": 2}'):
            result = await client.call_tool("progress", REPORT)
            assert (result.is_error, result.content[0].text) == (False, receipt), result
        assert (await client.call_tool("progress", {**REPORT, "type": "intent"})).is_error
        if mode == "legacy":
            switch_off()
        else:
            async with client.listen(tools_list_changed=True) as changes:
                switch_off()
                await changes.__anext__()
        assert (await client.list_tools()).tools == []
    print(f"The official SDK lists and calls the tool under {version}.")


if __name__ == "__main__":
    for mode, version in (("legacy", "2025-11-25"), ("auto", "2026-07-28")):
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(asyncio.wait_for(check(mode, version, folder), 60))
