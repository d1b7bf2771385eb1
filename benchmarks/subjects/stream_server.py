"""A provider of all three APIs that sends each token in a packet of its own, at a steady rate.

The user's message is `tokens=N`. The arguments are the rate, and for TLS a certificate and its key.
"""

import asyncio
import json
import re
import ssl
import sys
from contextlib import suppress

WORD = " word"
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def chat(tokens):
    def event(delta, reason=None, **more):
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
        names = {"id": "chatcmpl-" + "a" * 29, "object": "chat.completion.chunk", "model": "fake"}
        return {**names, "created": 1_800_000_000, "choices": [choice], **more}

    usage = {"prompt_tokens": 9, "completion_tokens": tokens, "total_tokens": 9 + tokens}
    end = [event({}, "stop"), event({}, choices=[], usage=usage), "[DONE]"]
    return [event({"role": "assistant", "content": ""})], event({"content": WORD}), end


def responses(tokens):
    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": 1, **fields}

    item = {"id": "msg_" + "a" * 48, "type": "message", "role": "assistant", "content": []}
    part = {"type": "output_text", "text": WORD * tokens, "annotations": []}
    done = {**item, "status": "completed", "content": [part]}
    usage = {
        "input_tokens": 9,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 9 + tokens,
    }
    response = {"id": "resp_" + "a" * 48, "object": "response", "model": "fake", "output": []}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    whole = {**response, "status": "completed", "output": [done], "usage": usage}
    return (
        [
            event("created", response=response),
            event("output_item.added", output_index=0, item=item),
        ],
        event("output_text.delta", **place, delta=WORD, logprobs=[]),
        [event("output_item.done", output_index=0, item=done), event("completed", response=whole)],
    )


def messages(tokens):
    def block(kind, **fields):
        return {"type": f"content_block_{kind}", "index": 0, **fields}

    start = {"type": "message_start", "message": {"usage": {"input_tokens": 9}}}
    end = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": tokens}}
    return (
        [start, block("start", content_block={"type": "text", "text": ""})],
        block("delta", delta={"type": "text_delta", "text": WORD}),
        [block("stop"), {"type": "message_delta", **end}, {"type": "message_stop"}],
    )


APIS = {b"completions": chat, b"responses": responses, b"messages": messages}


def chunk(*events):
    text = ""
    for event in events:
        if isinstance(event, dict) and "type" in event:
            text += f"event: {event['type']}\n"
        text += f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
    return f"{len(text):x}\r\n{text}\r\n".encode()


async def main(rate, *certificate):
    async def serve(reader, writer):
        with suppress(asyncio.IncompleteReadError, OSError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = int(re.search(rb"(?i)content-length: *(\d+)", head)[1])
                tokens = int(re.findall(rb"tokens=(\d+)", await reader.readexactly(length))[-1])
                start, token, end = APIS[head.split()[1].rpartition(b"/")[2]](tokens)
                writer.write(HEAD + chunk(*start))
                packet = chunk(token)
                for _ in range(tokens):
                    writer.write(packet)
                    await asyncio.sleep(1 / float(rate))
                writer.write(chunk(*end) + chunk())
        writer.close()

    context = None
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*certificate)
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context, backlog=4_096)
    port = server.sockets[0].getsockname()[1]
    print(f"{'https' if context else 'http'}://127.0.0.1:{port}/v1", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
