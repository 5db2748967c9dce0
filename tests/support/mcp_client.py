"""Drives an MCP server with the official client: a JSON line in, [name, arguments], gives one out."""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import ClientSession, StdioServerParameters, stdio_client


async def main() -> None:
    kept = {name: value for name, value in os.environ.items() if name.startswith(("XDG_", "CLAUDE_CODE_BRIDGE_"))}
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=kept)
    async with stdio_client(server) as (reader, writer), ClientSession(reader, writer) as session:
        await session.initialize()
        while line := await asyncio.to_thread(sys.stdin.readline):
            name, arguments = json.loads(line)
            notes: list[str | None] = []

            async def note(progress: float, total: float | None, message: str | None) -> None:
                notes.append(message)

            result: Any = await (session.call_tool(name, arguments, progress_callback=note) if name else session.list_tools())
            print(json.dumps({**result.model_dump(mode="json", by_alias=True), "notes": notes}), flush=True)


asyncio.run(main())
