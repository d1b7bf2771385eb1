"""OpenAI's models on Azure, where a model goes by the name that its owner gave the deployment."""

from tests.models.fakes.base import require
from tests.models.fakes.chat import envelope
from tests.models.fakes.openai import OpenAIPlatform


class Azure(OpenAIPlatform):
    """Azure's `/openai/v1` URL, which takes the key in either of two headers."""

    model, url = "gpt-5.4", "https://contoso.openai.azure.com/openai/v1"
    reasons_by_default = False

    def check_access(self, http):
        is_deployment = "/deployments/" in http.url.path
        is_found = http.url.path == self.api_at(http.url).path
        if is_deployment:
            is_found = http.url.path == self.path and "api-version" in http.url.params
        require(is_found, "Resource not found", status=404, code="404")
        is_bearer = not is_deployment and http.headers.get("authorization") == f"Bearer {self.key}"
        require(
            not self.key or is_bearer or http.headers.get("api-key") == self.key,
            "Access denied due to invalid subscription key or wrong API endpoint.",
            status=401,
            code="401",
        )

    def check_part(self, part, index, place):
        require(
            part["type"] != "file",
            "Invalid Value: 'file'. This model does not support file content types.",
            code="invalid_value",
            param=f"messages[{index}].content[{place}].type",
        )
        super().check_part(part, index, place)

    def opening_events(self):
        filtered = [{"prompt_index": 0, "content_filter_results": {}}]
        blank = envelope([], id="", object="", model="", created=0, prompt_filter_results=filtered)
        return [blank, *super().opening_events()]


class AzureDeployment(Azure):
    """Azure's older URL, which needs an `api-version`, and takes the key only as `api-key`."""

    url = "https://fabrikam.openai.azure.com/openai/deployments/helper?api-version=2024-10-21"
