"""What a channel's descriptor says that the channel can do. A malformed member says nothing."""

from tarry.mcp.rpc import Json

MOST_HISTORY = 500
_NAME_CHARS = 200


def features_of(descriptor: Json) -> Json:
    """Give the optional members that the host uses, checked and of a bounded size."""
    capabilities: Json = {}
    match descriptor:
        case {"capabilities": {"publish": {"target": "exact" | "root" as target}}}:
            capabilities["publish"] = {"target": target}
    match descriptor:
        case {"capabilities": {"history": {"maxMessages": int(most)}}}:
            capabilities["history"] = {"maxMessages": max(0, min(most, MOST_HISTORY))}
        case {"capabilities": {"history": dict()}}:
            capabilities["history"] = {"maxMessages": MOST_HISTORY}
    match descriptor:
        case {"capabilities": {"acknowledgment": dict(offer)}}:
            capabilities["acknowledgment"] = {"supportsValue": offer.get("supportsValue") is True}
    metadata = descriptor.get("metadata")
    recipient = {
        key: value[:_NAME_CHARS]
        for key in ("recipientId", "recipientName")
        if isinstance(metadata, dict) and isinstance(value := metadata.get(key), str)
    }
    features = {
        "capabilities": capabilities,
        "metadata": recipient,
        "initiallyOpen": descriptor.get("initiallyOpen") is True,
    }
    return {key: value for key, value in features.items() if value}


def capability(descriptor: Json, name: str) -> Json:
    """Give one capability of a registered channel, which is empty if the channel lacks it."""
    found: Json = descriptor.get("capabilities", {}).get(name, {})
    return found
