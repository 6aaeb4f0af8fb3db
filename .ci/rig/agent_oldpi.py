"""A Pi from before it had MCP."""

from agent_pi import answer, launch  # noqa: F401
