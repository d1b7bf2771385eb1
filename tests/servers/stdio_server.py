"""A noisy stdio server. With `stubborn`, it also has a child that ignores TERM and end of input.

With `ticking`, it pushes numbered events until it is ended, never retries one, and notes each in
the file `pushed`. With `chatty`, it says one thing in a channel, and answers a publish only once
the file `answer` exists.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time

MANIFEST = {"version": "0.5", "pushEvents": True, "featureSets": {"doc": {"uses": ["pushEvents"]}}}
MANIFEST["channels"] = True
TOOLS = ("long", "env", "exit", "burst")
# It holds a lock, as a database would, and notes each time that it has taken it.
CHILD = """
import fcntl, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
with open("lock", "a") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    print("taken", file=lock, flush=True)
    time.sleep(100)
"""


WRITING = threading.RLock()


def send(**message):
    with WRITING:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def push(name):
    event = {"featureSet": "doc", "eventId": name, "timestamp": "now"}
    send(id=name, method="push/event", params=event | {"payload": {"content": name}})


def note(file_name, line):
    with open(file_name, "a") as file:
        print(line, file=file)


def tick():
    for number in range(100_000):
        with WRITING:
            push(name := f"{os.getpid()}.{number}")
            note("pushed", name)
        time.sleep(0.005)


def leave(*signal_arguments):
    with WRITING:
        push(name := f"{os.getpid()}.last")
        note("pushed", name)
        os._exit(0)


def say_hello():
    send(id="channels", method="channels/register", params={"channels": [{"id": "chat"}]})
    message = {"channelId": "chat", "messageId": "1", "timestamp": "now", "content": "hello"}
    send(id="hello", method="channels/incoming", params={"messages": [message]})


def run_tool(name):
    if name == "burst":
        for number in range(2_000):
            push(f"burst {number}")
        os._exit(0)
    if name == "exit":
        sys.exit("out of cheese")
    return "x" * (1 << 20) if name == "long" else " ".join(os.environ)


def wait_for_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)


def main():
    if "stubborn" in sys.argv:
        subprocess.Popen([sys.executable, "-c", CHILD])
    sys.stdout.buffer.write(b"hello \xff\r\n")
    sys.stderr.write("noise\n" * 180_000)
    for message in map(json.loads, sys.stdin):
        match message:
            case {"method": "initialize", "id": number}:
                send(id=number, result={"capabilities": {"experimental": {"mcpl": MANIFEST}}})
            case {"method": "featureSets/update", "id": number}:
                send(id=number, result={"accepted": True})
                if "ticking" in sys.argv:
                    signal.signal(signal.SIGTERM, leave)
                    threading.Thread(target=tick, daemon=True).start()
                elif "chatty" in sys.argv:
                    say_hello()
                else:
                    push("up")
            case {"method": "channels/publish", "id": number, "params": params}:
                note("published", params["idempotencyKey"])
                wait_for_file("answer")
                send(id=number, result={"delivered": True})
            case {"method": "tools/list", "id": number}:
                send(id=number, result={"tools": [{"name": n} for n in TOOLS]})
            case {"method": "tools/call", "id": number, "params": {"name": name}}:
                send(id=number, result={"content": [{"type": "text", "text": run_tool(name)}]})
    while "ticking" in sys.argv:  # The end of its input does not stop it.
        time.sleep(0.01)


if __name__ == "__main__":
    main()
