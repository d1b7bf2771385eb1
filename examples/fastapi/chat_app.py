"""A streamed chat with a typed answer. Run it with `uvicorn chat_app:app`."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

import tarry
import tarry.aio


class Answer(BaseModel):
    text: str
    needs_a_person: bool


@tarry.idempotent
async def track_order(number: int) -> str:
    """Where an order is now."""
    await asyncio.sleep(float(os.environ.get("TOOL_SECONDS", "10")))  # This is on the app's loop.
    return f"Order {number} has left the warehouse."


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, tarry.Host]]:
    agent = tarry.AgentConfig(model=os.environ.get("MODEL", "offline"), tools=[track_order])
    async with tarry.aio.open_host(tarry.Config(agents={"support": agent})) as host:
        yield {"host": host}


app = FastAPI(lifespan=lifespan)


@app.post("/chats/{chat}")
async def talk(request: Request, chat: str, id: str, text: str) -> StreamingResponse:
    """Repeating a request with the same `id` gives the same answer, even after a crash."""
    host: tarry.Host = request.state.host

    async def lines() -> AsyncIterator[dict[str, object]]:
        try:
            async for event in host.stream(f"support:{chat}", text, id=id, output=Answer):
                if isinstance(event, tarry.TextDelta):
                    yield {"text": event.text}
                elif isinstance(event, tarry.ToolEnded):
                    yield {"result": event.text}
                elif isinstance(event, tarry.TypedReply):
                    yield {"answer": event.output.model_dump()}
                else:
                    yield {"event": type(event).__name__}  # After a TextVoid, drop the text.
        except tarry.TarryError as error:
            yield {"error": str(error)}

    events = (f"data: {json.dumps(line)}\n\n" async for line in lines())
    return StreamingResponse(events, media_type="text/event-stream")
