"""Commands for jobs and delegated tasks."""

from argparse import Namespace
from typing import Any

from tarry.cli import Add
from tarry.client import Client
from tarry.messages import json
from tarry.messages.text import spelled_out
from tarry.printing import say_answer

_PREVIEW_CHARS = 200


def add_commands(add: Add) -> None:
    add("jobs", jobs).add_argument("--cancel", metavar="ID", help="stop this job")
    add("tasks", tasks)


def _describe_job(job: dict[str, Any]) -> str:
    arguments = json.lenient_dumps(job["arguments"], ensure_ascii=False)
    if len(arguments) > _PREVIEW_CHARS:
        arguments = f"{arguments[:_PREVIEW_CHARS]}…"
    call = spelled_out(f"{job['tool']} {arguments}")
    return f"{job['id']}  {job['agent']}  {job['state']}, asked at {job['createdAt']}\n    {call}"


def jobs(args: Namespace) -> None:
    """List the calls of background tools that wait or run, or cancel one."""
    client = Client(args.config)
    if args.cancel is not None:
        answer = client.call("job.cancel", id=args.cancel)
        say_answer(answer, f"Cancelled job {args.cancel}.", as_json=args.json)
        return
    answer = client.call("job.list")
    text = "\n".join(map(_describe_job, answer["jobs"]))
    say_answer(answer, text or "No job waits or runs.", as_json=args.json)


def tasks(args: Namespace) -> None:
    """List the delegated tasks that have not been answered."""
    answer = Client(args.config).call("task.list")
    lines = [
        f"{task['child']}  for {task['agent']}  since {task['createdAt']}  "
        f"{task['tokens']:,} of {task['maxTokens']:,} tokens"
        for task in answer["tasks"]
    ]
    say_answer(answer, "\n".join(lines) or "No task is open.", as_json=args.json)
