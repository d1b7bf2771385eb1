"""Documents over HTTP."""

BLOCK = {"type": "document", "mediaType": "text/csv", "data": "YSxi", "name": "sales.csv"}


def test_a_document_is_stored_as_given_and_read_by_the_model(host, address):
    sent = host.post(f"/agents/{address}/messages?wait=true", {"content": [BLOCK]})
    assert '"sales.csv" begins.]\na,b\n' in sent.body["reply"]
    assert host.history(address)[0]["content"] == [BLOCK]


def test_data_that_is_not_base64_is_refused(host, address):
    answer = host.post(f"/agents/{address}/messages", {"content": [BLOCK | {"data": "a,b"}]})
    assert answer.status == 400 and "base64" in str(answer.body)


def test_the_openapi_document_describes_them(host):
    assert {"Document", "DocumentBody"} <= host.get("/openapi.json").body["components"][
        "schemas"
    ].keys()
