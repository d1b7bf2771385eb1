"""How `tarry receipt` prints a trace."""

from typing import Any

from tarry.cli.messages import describe_entry
from tarry.messages import json
from tarry.messages.text import printable
from tarry.printing import cost, count, duration, say

Fields = dict[str, Any]

_FATES = {
    "held": "It is in the host's memory only, and was not acknowledged.",
    "queued": "It is on disk, and waits to land.",
    "landed": "No model has read it yet.",
    "replaced": "Its sender replaced it before any model read it.",
    "retracted": "Its sender retracted it before any model read it.",
}


def say_trace(trace: Fields) -> None:
    if trace["state"] in ("filtered", "unrouted"):
        _say_delivery(trace)
        return
    say(f"Write {trace['id']} to {trace['agent']}: {trace['state']}.")
    if write := trace.get("write"):
        say(f"Accepted at {write['at']} from {write.get('source', 'api')}.")
        if write["seq"]:
            late = duration(write.get("lateSeconds", 0))
            say(f"Landed as entry {write['seq']}, after {late} in the queue.")
    if page := trace.get("page"):
        say(f"People were paged at {page['pagedAt']}: {_one_line(page['why'])}")
    _say_turn(trace)
    for approval in trace.get("approvals", ()):
        say(_describe_approval(approval))
    for turn in trace.get("laterTurns", ()):
        say("After the decision:")
        _say_turn(turn)
    if (total := trace.get("cost")) and total["tokens"]:
        say(f"Cost: {total['tokens']:,} tokens, {cost(total['usd'], total['unpricedTokens'])}.")


def _say_delivery(delivery: Fields) -> None:
    say(f"Delivery {delivery['id']} to the webhook {delivery['webhook']}: {delivery['state']}.")
    say(f"Received at {delivery['receivedAt']}.")
    if delivery["state"] == "filtered":
        say("The webhook's filter left it out, so no agent has seen it.")
    else:
        say(f"No agent has seen it: {_one_line(delivery['problem'])}")
        say(f"Mend the config, restart, and run `tarry redeliver {delivery['id']}`.")


def _say_turn(turn: Fields) -> None:
    """A model call is printed under its answer, or else where it failed."""
    if write := turn.get("write"):
        say(describe_entry(write))
    calls = list(turn.get("modelCalls", ()))
    for step in turn.get("steps", ()):
        while calls and _came_before(calls[0], step):
            say(_describe_call(calls.pop(0)))
        say(describe_entry(step))
    for call in calls:
        say(_describe_call(call))
    if left_out := turn.get("stepsLeftOut"):
        say(f"And {count(left_out, 'more step')}. `tarry history` has them.")
    if "ending" not in turn:
        say(_FATES.get(turn["state"], "The turn that read it has not ended."))
    elif turn["reply"]:
        say(f"Reply: {turn['reply']}".replace("\n", "\n        "))
    else:
        say(f"No reply: {turn['ending']}.")
    if why := turn.get("why"):
        say(f"It waits: {_one_line(why)}")
    if state := turn.get("delivery"):
        say(f"The reply is not delivered yet: {state}.")
        if error := turn.get("deliveryError"):
            say(f"Its last attempt failed: {_one_line(error)}")
    elif turn.get("reply") and "delivery" in turn:
        say("The reply has left the outbox, or had nowhere to be posted.")


def _came_before(call: Fields, step: Fields) -> bool:
    if call["afterSeq"] is None:
        return bool(call["at"] < step["at"])
    has_entry = call["outcome"] == "answered" and call["purpose"] != "probe"
    return bool(call["afterSeq"] + has_entry < step["seq"])


def _describe_call(call: Fields) -> str:
    about = "about " if call["estimated"] else ""
    purpose = "" if call["purpose"] == "turn" else f" for a {call['purpose']}"
    outcome = call["outcome"]
    if outcome not in ("answered", "cancelled", "lost", "refused"):
        outcome = f"failed as {outcome}"
    return (
        f"        (model call: {about}{call['inputTokens']:,} tokens in, {call['outputTokens']:,} "
        f"out, {cost(call['usd'])}; {call['model']}{purpose}, {outcome})"
    )


def _describe_approval(approval: Fields) -> str:
    text = f"Approval {approval['id']} for {approval['tool']}: {approval['state']}"
    if who := approval.get("decidedBy"):
        text += f" by {_one_line(who)}"
    if when := approval.get("decidedAt"):
        text += f" at {when}"
    if reason := approval.get("reason"):
        text += f", with the reason {json.lenient_dumps(reason, ensure_ascii=False)}"
    return f"{text}."


def _one_line(text: str) -> str:
    """Text from outside must not pass for a line of the receipt."""
    return printable(" ".join(text.split()))
