"""An agent on Restate's Python SDK: one virtual object for each conversation.

Each model call and each tool call is a journalled step, as durability needs. The model builds no
request. granian serves it, which is faster than the SDK's own choice. Its argument is the port.
"""

import gc
import sys

import restate
import uvloop
from granian.server.embed.asyncio import Server

TEXT = "x" * 200

conversation = restate.VirtualObject("Conversation")
handled = 0


async def model(history: list) -> dict:
    if history[-1]["role"] == "user":
        return {"role": "assistant", "call": {"name": "work", "text": history[-1]["text"]}}
    return {"role": "assistant", "text": TEXT}


async def work(text: str) -> str:
    return TEXT


async def history_with(context, text):
    return [*(await context.get("history") or ()), {"role": "user", "text": text}]


@conversation.handler()
async def write(context: restate.ObjectContext, text: str) -> None:
    global handled
    context.set("history", await history_with(context, text))
    handled += 1


@conversation.handler()
async def turn(context: restate.ObjectContext, text: str) -> str:
    global handled
    history = await history_with(context, text)
    while True:
        history.append(answer := await context.run_typed("model", model, history=history))
        if "call" not in answer:
            break
        result = await context.run_typed("work", work, text=answer["call"]["text"])
        history.append({"role": "tool", "text": result})
    context.set("history", history)
    handled += 1
    return answer["text"]


service = restate.app([conversation], protocol="bidi")


async def app(scope, receive, send):
    """`/handled` tells the benchmark how many requests have been through a handler."""
    if scope.get("path") == "/handled":
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b"%d" % handled})
    else:
        await service(scope, receive, send)


async def serve(port):
    await Server(app, port=port, interface="asginl", log_enabled=False, backlog=4_096).serve()


if __name__ == "__main__":
    gc.freeze()  # `tarry run` does the same.
    gc.set_threshold(20_000)
    uvloop.run(serve(int(sys.argv[1])))
