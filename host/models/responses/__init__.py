"""OpenAI's Responses API, used with no state on the server."""

from tarry.models.apis import ProviderApi
from tarry.models.responses.request import ResponsesHistory, fields
from tarry.models.responses.stream import ResponsesAssembler

API = ProviderApi(
    path="/responses", fields=fields, new_history=ResponsesHistory, new_assembler=ResponsesAssembler
)
