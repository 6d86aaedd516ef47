"""A provider in memory that refuses some bodies, and small requests to send it."""

import json

import httpx2

import tailrace
from tailrace.adapters.protocols.registry import find_route
from tailrace.testing import Answer
from tests.helpers import FAST_RETRY, path_of, request_body

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


class Server:
    """Each quirk is a test of the body, or text in its compact JSON, and the error that it gets."""

    def __init__(self, *quirks, status=400, answer="Done.", **options):
        self.quirks, self.status, self.answer = quirks, status, answer
        self.bodies, self.notices = [], []
        options["stages"] = [*options.get("stages", ()), FAST_RETRY]
        self.transport = tailrace.Transport(
            httpx2.MockTransport(self), on_notice=self.notices.append, **options
        )

    def __call__(self, request):
        self.bodies.append(body := json.loads(request.content))
        for refuses, said in self.quirks:
            if refuses in compact(body) if isinstance(refuses, str) else refuses(body):
                error = {"error": {"message": said}} if isinstance(said, str) else said
                return httpx2.Response(self.status, json=error)
        route = find_route(request.url.path)
        answer = self.answer(body) if callable(self.answer) else self.answer
        answer = Answer(answer) if isinstance(answer, str) else answer
        if route.streams(body):
            return httpx2.Response(200, content=b"".join(answer.frames(route.protocol.name, "m")))
        return httpx2.Response(200, json=answer.body(route.protocol.name, "m"))

    def send(self, protocol="chat", stream=False, prefix="", headers=None, **fields):
        url = f"http://provider.invalid{prefix}{path_of(protocol, stream)}"
        if protocol == "bedrock" and "tools" in fields:
            fields["toolConfig"] = {"tools": fields.pop("tools")}
        body = request_body(protocol, stream) | fields
        request = httpx2.Request("POST", url, json=body, headers=headers)
        response = self.transport.handle_request(request)
        response.read()
        return response

    @property
    def last(self):
        return compact(self.bodies[-1])

    @property
    def kinds(self):
        return [notice.kind for notice in self.notices]


def compact(body):
    return json.dumps(body, separators=(",", ":"))


def tools_for(protocol, *functions):
    """The `tools` of a body. A function has a name, a schema and any other fields."""
    key = "input_schema" if protocol == "anthropic" else "parameters"
    declared = [{"name": name, key: schema, **dict(*rest)} for name, schema, *rest in functions]
    if protocol == "gemini":
        return [{"functionDeclarations": declared}]
    if protocol == "bedrock":
        schemas = [function.pop(key) for function in declared]
        pairs = zip(declared, schemas, strict=True)
        return [{"toolSpec": f | {"inputSchema": {"json": schema}}} for f, schema in pairs]
    if protocol == "chat":
        return [{"type": "function", "function": function} for function in declared]
    return declared if protocol == "anthropic" else [{"type": "function", **f} for f in declared]


def obj(**properties):
    return {"type": "object", "properties": properties}


def user(content="Hi", **fields):
    return {"role": "user", "content": content, **fields}


def assistant(content="Yes.", **fields):
    return {"role": "assistant", "content": content, **fields}


def called(name="f", call_id="c1", arguments="{}", **fields):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": call_id, "content": "Ok.", **fields}
    return [assistant(None, tool_calls=[call]), result]
