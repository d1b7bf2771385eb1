"""What the walks through the command table share."""

# These rights are promised, so a change to one has to be made here too.
TABLE = {
    "message.send": "send",
    "message.receipt": "read",
    "agent.history": "read",
    "agent.cancel": "manage",
    "approval.decide": "approve",
    "agent.list": "read",
    "agent.export": "read",
    "agent.import": "manage",
    "action.list": "read",
    "reply.discard": "manage",
    "host.quiesce": "operate",
    "host.resume": "operate",
    "host.health": None,
}


def for_the_whole_host(commands):
    """The names of the commands that are refused to a caller that is limited to some addresses."""
    return {"host.quiesce", "host.resume", "host.restart"} | {
        each.name
        for each in commands
        if each.right and "address" not in each.fields and not each.checks_addresses
    }


def parameters_for(name, keys, address):
    """A caller that has the right is refused a negative timeout, so the host goes on serving."""
    values = {"address": address, "id": "absent", "decision": "deny", "timeoutMs": -1}
    values |= {"text": "", "messages": [], "from": 0, "to": address if "at" in keys else 0}
    if name == "message.send":
        return {"address": address, "text": "Hi", "wake": False}
    return {key: value for key, value in values.items() if key in keys}
