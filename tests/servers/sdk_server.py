"""A server made with the official SDK. As a script it serves stdio, and may be `stateless`."""

import sys

import trio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.runner import _serve_modern_stream
from mcp.server.stdio import stdio_server
from mcp_types import CallToolResult, TextContent


def make_server(**options):
    server = MCPServer("sdk", log_level="CRITICAL", **options)

    @server.tool()
    async def grow(context: Context) -> str:
        server.add_tool(lambda: "grown", name="new")
        await context.notify_tools_changed()
        return "done"

    @server.tool()
    async def rows() -> list[dict[str, int]]:
        return [{"n": 1}, {"n": 2}]

    @server.tool()
    async def summary() -> CallToolResult:
        content = [TextContent(type="text", text="One row.")]
        return CallToolResult(content=content, structured_content={"id": 7, "owner": None})

    return server


async def serve_stateless(server):
    """The SDK has no public way to refuse the handshake on stdio."""
    async with stdio_server() as (reads, writes), writes:
        await _serve_modern_stream(
            server._lowlevel_server, reads, writes, lifespan_state={}, raise_exceptions=False
        )


if __name__ == "__main__":
    if "stateless" in sys.argv:
        trio.run(serve_stateless, make_server())
    else:
        trio.run(make_server().run_stdio_async)
