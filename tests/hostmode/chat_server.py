"""A stdio MCPL server with two channels, which outlasts kills by keeping its state in files.

It sends each message until the host acknowledges it, and then adds it to `channel-acks`. It adds
each publish to `publishes` before it answers. It sends nothing new once `channel-stop` exists.
"""

import fcntl
import json
import sys
import time
from pathlib import Path

CHANNELS = ("red", "blue")
MANIFEST = {"version": "0.5", "channels": {"incoming": True, "register": True, "publish": True}}


def text_of(token, number):
    """Every few messages ask for the plain tool or for the guarded one."""
    tool = {2: "mark", 4: "guarded"}.get(number % 7)
    return f"/tool {tool} {json.dumps({'token': token})}" if tool else token


def token_of(number):
    return f"{CHANNELS[number % 3 % 2]}-{number}"


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def say(number):
    time.sleep(0.02)
    token = token_of(number)
    message = {
        "channelId": token.partition("-")[0],
        "messageId": token,
        "content": [{"type": "text", "text": text_of(token, number)}],
    }
    send(id="say", method="channels/incoming", params={"messages": [message]})


def serve(acks, publishes):
    number = len(Path("channel-acks").read_text().split())
    for message in map(json.loads, sys.stdin):
        match message:
            case {"method": "initialize", "id": id}:
                send(id=id, result={"capabilities": {"experimental": {"mcpl": MANIFEST}}})
            case {"method": "featureSets/update", "id": id}:
                send(id=id, result={"accepted": True})
                channels = [{"id": each, "type": "chat", "label": each} for each in CHANNELS]
                send(id="register", method="channels/register", params={"channels": channels})
            case {"method": "channels/publish", "id": id, "params": params}:
                publishes.write(json.dumps(params).encode() + b"\n")
                send(id=id, result={"delivered": True})
            case {"method": _, "id": id}:
                send(id=id, result={"tools": []})
            case {"id": "say", "result": {"results": [{"accepted": True}]}}:
                acks.write(f"{token_of(number)}\n".encode())
                number += 1
                if Path("channel-stop").exists():
                    Path("channel-stopped").touch()
                else:
                    say(number)
            case {"id": "register" | "say"}:
                say(number)


if __name__ == "__main__":
    with open("channel-acks", "ab", 0) as acks, open("publishes", "ab", 0) as publishes:
        fcntl.flock(acks, fcntl.LOCK_EX)  # The server of a killed host may not have ended yet.
        serve(acks, publishes)
