"""The public names of `tarry`."""

from tarry.actors.ports import Invocation, ModelError
from tarry.api.host import Host
from tarry.api.opening import open_host
from tarry.config.load import load_config
from tarry.messages.actions import Action
from tarry.messages.config import ChatConfig, Config, HostConfig, TokenConfig
from tarry.messages.config.agent import AgentConfig, Price
from tarry.messages.config.server import CoalescingConfig, ServerConfig
from tarry.messages.config.triggers import ScheduleConfig, WebhookConfig
from tarry.messages.config.wake import WakeRule
from tarry.messages.errors import (
    BootError,
    ConfigError,
    ConflictError,
    ForbiddenError,
    HostStoppedError,
    InvalidInputError,
    InvalidOutputError,
    NotDurableError,
    NotFoundError,
    OverloadedError,
    QuiesceBlockedError,
    ResumeBlockedError,
    StoreUnavailableError,
    TarryError,
    TooLargeError,
    TooManyWaitersError,
    UnknownAgentError,
)
from tarry.messages.history import (
    Document,
    Entry,
    Image,
    Message,
    Reply,
    Text,
    ToolCall,
    TypedReply,
)
from tarry.messages.status import Alert, Event, HostMode, Status
from tarry.messages.stream import (
    ApprovalRequested,
    StreamEvent,
    TextDelta,
    TextVoid,
    ToolEnded,
    ToolStarted,
)
from tarry.messages.work import Approval, Undelivered
from tarry.messages.writes import Coalesce, Draft, Receipt
from tarry.tools.marks import SchemaTool, background, idempotent, on_asyncio

__all__ = [
    "Action",
    "AgentConfig",
    "Alert",
    "Approval",
    "ApprovalRequested",
    "BootError",
    "ChatConfig",
    "Coalesce",
    "CoalescingConfig",
    "Config",
    "ConfigError",
    "ConflictError",
    "Document",
    "Draft",
    "Entry",
    "Event",
    "ForbiddenError",
    "Host",
    "HostConfig",
    "HostMode",
    "HostStoppedError",
    "Image",
    "InvalidInputError",
    "InvalidOutputError",
    "Invocation",
    "Message",
    "ModelError",
    "NotDurableError",
    "NotFoundError",
    "OverloadedError",
    "Price",
    "QuiesceBlockedError",
    "Receipt",
    "Reply",
    "ResumeBlockedError",
    "ScheduleConfig",
    "SchemaTool",
    "ServerConfig",
    "Status",
    "StoreUnavailableError",
    "StreamEvent",
    "TarryError",
    "Text",
    "TextDelta",
    "TextVoid",
    "TokenConfig",
    "TooLargeError",
    "TooManyWaitersError",
    "ToolCall",
    "ToolEnded",
    "ToolStarted",
    "TypedReply",
    "Undelivered",
    "UnknownAgentError",
    "WakeRule",
    "WebhookConfig",
    "background",
    "idempotent",
    "load_config",
    "on_asyncio",
    "open_host",
]
