"""The stored histories and the recorded requests in ../shared."""

import copy
import json

import pytest

import tailrace
from tests.helpers import beside, shared_files
from tests.shared.rules import violations

HOSTS = {
    "azure": "https://example.openai.azure.com",
    "bedrock": "https://bedrock-mantle.us-east-1.api.aws",
    "huggingface": "https://router.huggingface.co",
    "ollama": "https://ollama.com",
    "perplexity": "https://api.perplexity.ai",
    "snowflake": "https://example.snowflakecomputing.com",
}


def model_in(url):
    return url.rpartition("/")[2].partition(":")[0] if "enerateContent" in url else ""


def assert_repaired(case, protocol, body):
    assert violations(protocol, case["target"], body, model_in(case["url"])) == []
    assert [text for text in case["keep"] if text not in json.dumps(body)] == []
    assert (body == case["body"]) == case["healthy"]


@pytest.mark.parametrize("path", shared_files("cases/requests/*/*.json"))
def test_a_stored_history_is_repaired_once(path):
    case = json.loads(path.read_text())
    given = copy.deepcopy(case["body"])
    body, notices = tailrace.repair_request(given, case["url"])
    assert given == case["body"]
    assert_repaired(case, path.parent.name, body)
    assert (body is given) == (not notices) == case["healthy"]
    assert tailrace.repair_request(body, case["url"]).body is body


@pytest.mark.parametrize("path", shared_files("recordings/*/*.request.json"))
def test_a_request_that_its_provider_accepted_is_not_changed(path):
    body, vendor = json.loads(path.read_text()), path.name.partition("--")[0]
    model = beside(path.with_suffix(""), ".expected.json")["model"]
    if path.parent.name.startswith("bedrock"):
        vendor, model = "", body["model"]
    target = HOSTS.get(vendor) or f"{vendor}:{body.get('model') or model}".removeprefix(":")
    repaired, notices = tailrace.repair_request(body, target, protocol=path.parent.name)
    assert notices == []
    assert repaired is body
