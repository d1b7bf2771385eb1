"""OpenAI's Chat Completions API, and the many servers that copy it more or less closely."""

from tarry.models.apis import ProviderApi
from tarry.models.chat.request import ChatHistory, fields
from tarry.models.chat.stream import ChatAssembler

API = ProviderApi(
    path="/chat/completions", fields=fields, new_history=ChatHistory, new_assembler=ChatAssembler
)
