"""OpenAI's Chat Completions API, with an agent as the model."""

from functools import partial

import trio

from tarry.api.host import Host
from tarry.http.app import Route
from tarry.http.openai import models
from tarry.http.openai.completions import Completions


def routes(host: Host, closing: trio.Event) -> list[Route]:
    return [
        Route("/v1/chat/completions", Completions(host, closing).create, ["POST"]),
        Route("/v1/models", partial(models.list_models, host), ["GET"]),
        Route("/v1/models/{name}", partial(models.show_model, host), ["GET"]),
    ]
