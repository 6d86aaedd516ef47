import re

import httpx
import pytest

import tailrace
from tailrace import InvalidRequest, Model, Profile, Rule
from tailrace.adapters.providers.catalogue import CATALOGUE
from tailrace.adapters.providers.rules import read_rules
from tests.helpers import ROOT

FILE = """\
[[profile]]
host = "localhost"
opens_think_tag = true
structured = "tool"

[[profile]]
model = "^QWEN"
protocol = "chat"
structured = "prompt"
think_tags = [["<r>", "</r>"]]
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "profile.toml"


def profile_of(source, name="qwen3", url="http://localhost:8080/v1", **options):
    return Model(name, base_url=url, profile=source, **options).target.profile


@pytest.mark.parametrize("saved", [FILE, "\ufeff" + FILE.replace("\n", "\r\n")])
def test_matching_rules_apply_in_order(path, saved):
    path.write_bytes(saved.encode())
    both = Profile(opens_think_tag=True, structured="prompt", think_tags=(("<r>", "</r>"),))
    assert profile_of(path) == profile_of(str(path)) == both
    assert profile_of(path, "other") == Profile(opens_think_tag=True, structured="tool")
    assert profile_of(path, protocol="responses").structured == "tool"
    assert profile_of(path, "other", "http://localhost.other.test") == Profile()


@pytest.mark.parametrize(
    "source",
    [
        {"prefill": False},
        {"model": "qwen", "prefill": False},
        Rule({"prefill": False}),
        Profile(prefill=False),
        [Rule({"prefill": False}, model="qwen"), {"model": "other", "prefill": True}],
    ],
)
def test_a_profile_can_be_given_in_code(source):
    assert profile_of(source) == Profile(prefill=False)


def test_a_users_rule_changes_only_what_it_names():
    profile = Model("anthropic:claude-opus-5", profile={"prefill": True}).target.profile
    assert (profile.prefill, profile.thinking_style) == (True, "adaptive")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (
            "opens_think_tags = true",
            "opens_think_tags: unknown key; did you mean 'opens_think_tag'",
        ),
        ("Model = 'x'", "Model: unknown key; did you mean 'model'"),
        ("prefill = 'no'", "prefill: Expected `bool`"),
        ("prefill = False", "prefill: not TOML"),
        ("prefill: false", "prefill: not TOML"),
        ("prefill = true\nprefill = false", "prefill: not TOML"),
        ("structured = 'native'", "structured: must be one of schema, json, tool, prompt"),
        ("thinking_levels = ['off', 'ultra']", "thinking_levels: Invalid enum value 'ultra'"),
        ("thinking_levels = []", "thinking_levels: must not be empty"),
        ("think_tags = ['<a>', '</a>']", "think_tags: Expected `array`"),
        ("think_tags = [['', '</a>']]", "think_tags: must not be empty"),
        ("max_output_tokens = 0", "max_output_tokens: must be 1 or more"),
        ("call_id_pattern = '['", "call_id_pattern: not a regular expression"),
        ("model = '*qwen*'", "model: not a regular expression"),
        ("model = ['a', 'b']", "model: expected a string"),
        ("host = 'http://localhost:8080/v1'", "host: give the host alone"),
        ("protocol = 'openai'", "protocol: must be one of chat, responses"),
        ("[[profiles]]", "unexpected 'profiles'"),
    ],
)
def test_a_mistake_is_reported_with_its_key(path, line, said):
    path.write_text(f"{FILE}\n[[profile]]\n{line}\n")
    with pytest.raises(InvalidRequest, match=re.escape(said)) as raised:
        profile_of(path)
    assert str(path) in str(raised.value)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "No such file"),
        (FILE.encode("utf-16"), "not UTF-8"),
        (b"prefill = false", r"'prefill'; settings go under a \[\[profile]]"),
        (b"profile = 3", "expected a table"),
    ],
)
def test_a_file_that_is_no_profile_is_refused(path, content, said):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InvalidRequest, match=said):
        profile_of(path)


def test_a_transport_loads_a_file(path, serve):
    path.write_text("[[profile]]\nopens_think_tag = true\n")
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    with httpx.Client(transport=tailrace.Transport(profile=path)) as client:
        reply = client.post(serve("Hm.</think>Hi.").base_url() + "/chat/completions", json=body)
    assert reply.json()["choices"][0]["message"]["content"] == "Hi."


def test_the_catalogue_passes_the_checks_that_users_files_do():
    assert read_rules(CATALOGUE) == CATALOGUE


def test_the_manual_describes_every_field():
    page = (ROOT / "docs/profile-settings.md").read_text("utf-8").split("## Schema rules")[0]
    assert set(Profile.__struct_fields__) == set(re.findall(r"^\| `(\w+)` \|", page, re.M))
