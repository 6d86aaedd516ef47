"""The file: routes, fallbacks, stages, and its mistakes. Also lists of models and token counts."""

import sys

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import InvalidRequest
from tailrace.gateway.config import read_plan
from tailrace.testing import Raw
from tests.gateway.asking import CLIENTS, ask, request, text_of

each_client = pytest.mark.parametrize("protocol", CLIENTS)


def models(**upstreams):
    tables = (f'[models.{name}]\nbase_url = "{u.base_url()}"\n' for name, u in upstreams.items())
    return "\n" + "".join(tables)


async def test_a_name_finds_its_route(gateway, serve):
    routes = '[routes]\n"x*[1m]" = "c"\n"x*" = "a"\nxy = "b"'
    file = f'default = "c"\n{routes}' + models(a=serve("A"), b=serve("B"), c=serve("C"))
    client = await gateway(file=file)
    for name, text in {"a": "A", "xz": "A", "xy": "B", "xz[1m]": "C", "x1": "A", "o": "C"}.items():
        assert await text_of((await ask(client, model=name)).content) == text
    listed = (await client.get("/v1/models")).json()["data"]
    assert [model["id"] for model in listed] == ["c", "a", "b", "xy"]


async def test_without_a_default_another_name_is_refused(gateway, serve):
    client = await gateway(file=models(a=serve("A")))
    assert (await ask(client, model="b")).status_code == 404
    assert [(await client.get(f"/v1/models/{n}")).status_code for n in "ab"] == [200, 404]


@each_client
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "failure", [Raw.error(503), Raw(b'data: {"error": {"code": 503, "message": "Busy"}}\n\n')]
)
async def test_a_route_falls_back_and_rests_the_model(gateway, serve, protocol, stream, failure):
    first, second = serve(failure), serve("Second")
    client = await gateway(
        file='default = ["a", "b"]\ndisable = ["retry"]' + models(a=first, b=second)
    )
    for _ in range(2):
        assert await text_of((await ask(client, protocol, stream)).content, protocol) == "Second"
    assert (len(first.requests), len(second.requests)) == (1, 2)


async def test_a_body_that_the_stages_cannot_read_falls_back_too(gateway, serve):
    upstreams = models(a=serve(Raw.error(503)), b=serve(Raw.json({"new": 1})))
    client = await gateway(file='default = ["a", "b"]' + upstreams)
    assert (await ask(client, messages="new")).json() == {"new": 1}


async def test_a_bad_request_goes_to_no_other_model(gateway, serve):
    second = serve("Second")
    client = await gateway(file='default = ["a", "b"]' + models(a=serve(Raw.error(400)), b=second))
    assert ((await ask(client)).status_code, second.requests) == (400, [])


@pytest.mark.parametrize("protocol", ["chat", "gemini"])
async def test_stages_profiles_and_keys_come_from_the_file(gateway, serve, monkeypatch, protocol):
    monkeypatch.setenv("MY_KEY", "from-the-environment")
    upstream = serve("[hm]Well.[/hm]It is 1234.")
    file = f"""default = "a"{models(a=upstream)}api_key_env = "MY_KEY"
        headers = {{ X-Team = "blue" }}
        [[stages]]
        use = "tailrace:Redact"
        args = ['\\d{{4}}']
        [[stages]]
        use = "tailrace.Retry"
        retries = 5
        [[profile]]
        think_tags = [["[hm]", "[/hm]"]]"""
    response = await ask(await gateway(file=file), protocol, text="Is it 1234?")
    text, (sent,) = await text_of(response.content, protocol), upstream.requests
    assert text.startswith("It is") and "1234" not in text and b"1234" not in sent.content
    assert (sent.headers["authorization"], sent.headers["x-team"]) == (
        "Bearer from-the-environment",
        "blue",
    )


async def test_a_stage_may_lie_beside_the_file_and_its_fault_is_an_error(
    gateway, serve, tmp_path, monkeypatch
):
    monkeypatch.setattr("sys.path", [*sys.path])
    source = "import tailrace\nclass Broken(tailrace.Stage):\n def prepare(self, *_): return 1 / 0"
    (tmp_path / "beside_the_file.py").write_text(source)
    upstream = serve("Hi")
    response = await ask(await gateway(upstream, file='stages = ["beside_the_file:Broken"]'))
    assert (response.status_code, upstream.requests) == (400, [])


@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
async def test_cache_auto_places_markers(gateway, serve, protocol):
    upstream = serve("Hi")
    client = await gateway(
        upstream, "anthropic", model="anthropic:claude-sonnet-4-6", file='cache = "auto"'
    )
    await ask(client, protocol)
    assert b"cache_control" in upstream.requests[0].content


A = '\n[models.a]\nbase_url = "http://127.0.0.1:1"\n'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "names no model"),
        ("defualt = 'a'", "defualt: unknown key; did you mean 'default'"),
        ("default = a", "default: not TOML"),
        ("default = []", "default: Expected `array` of length >= 1"),
        ("default = 'b'" + A, "default: 'b' is not in [models]"),
        (A + "default = 'a'", "models.a.default: it belongs above"),
        (A + "[routes]\nx = ['a', 'b']", "routes.x: 'b' is not in [models]"),
        ("[routes]\nx = 3", "routes.x: Expected"),
        ("[models]\na = 3", "models.a: Expected `table`"),
        (A + "protocol = 'grpc'", "models.a.protocol: unknown protocol"),
        (A + "baseurl = ''", "models.a.baseurl: unknown key; did you mean 'base_url'"),
        ("[models.a]\nbase_url = 'x'", "models.a.base_url: "),
        (A + "api_key = 'sk-hidden'", "models.a.api_key: "),
        (A + "api_key_env = 'sk-hidden'", "models.a.api_key_env: "),
        (A + "api_key_env = 'NOT_SET'", "models.a.api_key_env: NOT_SET is not set"),
        (A + "headers = { 'a b' = 'c' }", "models.a.headers: "),
        ("stages = ['no_such:Stage']", "stages[1].use: No module"),
        ("[[stages]]\nargs = []", "stages[1].use: it is missing"),
        ("[[stages]]\nuse = 'tailrace:Retry'\ntries = 1", "'tries'"),
        ("stages = ['math:pi']", "stages[1]: a stage must be"),
        ("[[profile]]\nprefil = true", "profile: prefil: unknown key"),
        ("profile = 'absent.toml'", "profile: "),
        ("disable = ['nothing']", "disable: cannot disable"),
        ("cache = 'always'", 'cache: expected "auto" or "off"'),
        ("reasoning_field = 'x'", "reasoning_field must be"),
        ("store = 'http://u:sk-hidden@h'", "store: expected a URL"),
        ("[server]\nport = 70000", "server.port: "),
        ("[server]\nkeep_alive = 0", "server.keep_alive: "),
        ("[server]\nkeep_alive = false", "server.keep_alive: Expected `float`"),
        ("[routes]\ngpt-5.1 = 'a'", "routes.gpt-5.1: a name with a dot"),
        ("[models.qwen3.5]", "models.qwen3.5: a name with a dot"),
        ("[timeouts]\nstall = -1", "timeouts.stall: must be above 0"),
        pytest.param("rest = " + "[" * 2000, "nested too deeply", id="deep"),
        pytest.param("rest = " + "9" * 5000, "too long", id="long"),
        pytest.param(f"[[profile]]\nmodel = '{'(' * 2000}'", "model: not a regular", id="groups"),
    ],
)
def test_a_mistake_is_reported_with_its_key(tmp_path, text, said):
    (path := tmp_path / "gateway.toml").write_text(text)
    with pytest.raises(InvalidRequest) as caught:
        read_plan(path)
    message = str(caught.value)
    assert message.startswith(f"{path}: ") and said in message and "sk-hidden" not in message


@pytest.mark.parametrize("name", ["a", "fast"])
@pytest.mark.parametrize("key", [None, "from-the-environment"])
def test_the_model_on_the_command_line_may_be_one_of_the_files_routes(tmp_path, name, key):
    (path := tmp_path / "gateway.toml").write_text(A + "[routes]\nfast = ['a']")
    routes = read_plan(path, name, {"api_key": key}).routes
    assert routes.find("any other") is routes.find(name)


KEYS = "default routes models a model base_url headers headers_env stages use args profile disable"
KEYS += " cache store rest server port allowed_hosts timeouts stall limits blocks reasoning_field"
TABLE_KEYS = st.sampled_from(KEYS.split())
VALUES = st.recursive(
    st.sampled_from(["a", "", ":", "\0", "openai:m", "tailrace:Retry", 0, -1, 1.5, True, False]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TABLE_KEYS, inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(TABLE_KEYS, VALUES, min_size=1, max_size=1))
def test_any_file_is_read_or_reported(tmp_path, document):
    (path := tmp_path / "gateway.toml").write_bytes(
        msgspec.toml.encode({"default": "openai:m"} | document)
    )
    try:
        assert read_plan(path).routes.find("any").models
    except InvalidRequest as error:
        assert next(iter(document)) in str(error).removeprefix(str(path))


def test_a_file_from_windows_reads_the_same(tmp_path):
    text = "\ufeff\ndefault = 'a'\n" + A + "[timeouts]\nstall = false"
    (path := tmp_path / "gateway.toml").write_text(text, "utf-8", newline="\r\n")
    (backend,) = read_plan(path).routes.find("any").models
    assert (backend.name, backend.settings.assembly.settings.timeouts.stall) == ("a", None)


async def test_models_are_listed_in_each_protocols_form(gateway, serve):
    client = await gateway(serve("Hi"))
    assert (await client.get("/v1/models")).json()["data"][0]["object"] == "model"
    listed = (await client.get("/v1/models?limit=9", headers={"anthropic-version": "1"})).json()
    assert (listed["data"][0]["type"], listed["last_id"]) == ("model", "test-model")
    assert (await client.get("/v1beta/models")).json()["models"][0]["name"] == "models/test-model"


COUNTS = {
    "anthropic": ("/v1/messages/count_tokens", "input_tokens"),
    "responses": ("/v1/responses/input_tokens", "input_tokens"),
    "gemini": ("/v1beta/models/test-model:countTokens", "totalTokens"),
}


@pytest.mark.parametrize("protocol", COUNTS)
async def test_tokens_are_counted_by_the_upstream_or_else_estimated(gateway, serve, protocol):
    (path, key), (_, body) = COUNTS[protocol], request(protocol, False, text="word " * 800)
    upstream = serve(Raw.json({key: 7}), Raw.error(404))
    client = await gateway(upstream, protocol)
    assert (await client.post(path, json=body)).json() == {key: 7}
    assert upstream.requests[0].path == path
    guarded = await gateway(
        upstream, protocol, file='[[stages]]\nuse = "tailrace:Redact"\nargs = ["x"]'
    )
    for estimating in client, guarded, await gateway(upstream):
        assert 800 < (await estimating.post(path, json=body)).json()[key] < 1200
    assert len(upstream.requests) == 2


async def test_a_wrapped_request_is_counted_for_the_routes_model(gateway, serve):
    upstream = serve(Raw.json({"totalTokens": 7}))
    body = {"generateContentRequest": {"model": "models/asked-for", **request("gemini")[1]}}
    await (await gateway(upstream, "gemini")).post(
        "/v1beta/models/asked-for:countTokens", json=body
    )
    assert upstream.requests[0].json["generateContentRequest"]["model"] == "models/test-model"


@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
async def test_a_failed_turn_is_recorded(gateway, serve, tmp_path, protocol):
    record = f"{{ use = 'tailrace:Record', folder = '{tmp_path}/kept' }}"
    file = f"stages = ['tailrace:Telemetry', {record}]"
    client = await gateway(serve(Raw(b"data: {broken\n\n")), file=f"{file}\ndisable = ['retry']")
    await ask(client, protocol)
    (kept,) = (tmp_path / "kept").glob("*.sse")
    assert kept.read_bytes() == b"data: {broken\n\n"
