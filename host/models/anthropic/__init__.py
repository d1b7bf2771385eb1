"""Anthropic's Messages API."""

from tarry.models.anthropic.request import MessagesHistory, fields
from tarry.models.anthropic.stream import MessagesAssembler
from tarry.models.apis import ProviderApi

API = ProviderApi(
    path="/v1/messages", fields=fields, new_history=MessagesHistory, new_assembler=MessagesAssembler
)
