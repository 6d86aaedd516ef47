"""A scripted model that reads three files in two steps, behind a provider that is strict."""

import json
import re
from base64 import b64encode
from secrets import token_hex
from threading import Event

from msgspec.structs import replace

from tailrace import Text, Thinking, ToolCall
from tailrace.testing import Answer, Raw
from tests.helpers import SHARED
from tests.history import strict
from tests.history.places import Place
from tests.history.sdk_types import mismatches
from tests.shared import rules

PLACES = {
    "chat": Place("chat", "deepseek", "deepseek", "deepseek-v4-flash"),
    "responses": Place("responses", "openai", "openai", "gpt-5.5"),
    "anthropic": Place("anthropic", "anthropic", "anthropic", "claude-sonnet-4-6"),
    "gemini": Place("gemini", "gemini", "gemini", "gemini-3.1-pro-preview"),
    "bedrock": Place("bedrock", "anthropic", "", "us.anthropic.claude-sonnet-4-6"),
    "leaking": Place("chat", "qwen", "", "Qwen/Qwen3-32B"),
}
STEPS = (("a.txt", "b.txt"), ("c.txt",))
PROMPT = "Read the notes, and repeat their words."
# It answers a request for a title, or for a choice of model.
_ASIDE = '{"complexity_reasoning": "Simple.", "complexity_score": 1}'
_MARKS = r'"cache_control": {[^}]*}|{"cachePoint": {[^}]*}}'
_MARKER = re.compile(f", (?:{_MARKS})|(?:{_MARKS}), ")
_ONE_TEXT = re.compile(r'\[{"type": "text", "text": ("(?:[^"\\]|\\.)*")}\]')
_SAMPLING = ("temperature", "top_p", "top_k")


def thought(step):
    return f"Step {step}:  the notes have it, naïvely.\n"


def signature(step):
    return b64encode(b"\xfb\xff signed step %d" % step).decode()


class Reader:
    """Call it with a request. It refuses what `place` would, and notes that in `faults`."""

    def __init__(self, place, work, is_translated):
        self.place, self.work, self.is_translated = place, work, is_translated
        self.words = {name: f"word{token_hex(4)}" for names in STEPS for name in names}
        self.answer = " ".join(self.words.values())
        #: The bodies of the loop's requests, without the client's side jobs.
        self.bodies = []
        self.replies = []
        self.faults = []
        self.is_asked = Event()
        #: Seconds of silence in the first reply: before any of it, and in its middle.
        self.silences = (0, 0)
        work.mkdir(parents=True)
        for name, word in self.words.items():
            (work / name).write_text(f"{word}\n")

    def __call__(self, request):
        body = request.json
        if faults := self.judge(body):
            self.faults += faults
            return Raw.error(400, "; ".join(faults))
        return self.reply(body)

    def judge(self, body):
        place = self.place
        if place.protocol == "bedrock":
            return list(_converse_faults(body))
        faults = strict.faults(place, body)
        if SHARED.exists():
            faults += rules.violations(place.protocol, place.vendor, body, place.model)
        if self.is_translated and place.protocol != "chat":  # Each chat host adds fields.
            # Anthropic's SDK no longer declares sampling, which this model still takes.
            typed = {key: value for key, value in body.items() if key not in _SAMPLING}
            if "input" in body:  # OpenAI takes encrypted reasoning with no id, though its SDK asks.
                typed["input"] = [
                    {"id": "", **item} if item.get("encrypted_content") else item
                    for item in body["input"]
                ]
            faults += mismatches(
                place.protocol, typed | ({"stream": True} if "model" in body else {})
            )
        if place.protocol == "anthropic":
            faults += _claude_faults(body)
        return faults

    def reply(self, body):
        if not (calling := reading_call(body)):
            return Reply(_ASIDE)
        self.bodies.append(body)
        self.is_asked.set()
        if (step := self.step_of(body)) == len(STEPS):
            return Reply(*self.blocks(step, self.answer, []))
        if len(self.bodies) > 8:
            return Reply("The tools do not work.")
        calls = [
            ToolCall(f"call_{token_hex(8)}", *calling(str(self.work / name)))
            for name in STEPS[step]
        ]
        reply = Reply(*self.blocks(step, "" if step else "Looking.", calls))
        reply.silences = (0, 0) if step else self.silences
        self.replies.append(reply)
        return reply

    def step_of(self, body):
        text = json.dumps(body)
        return sum(all(self.words[name] in text for name in names) for names in STEPS)

    def prompt_of(self, body):
        """Returns what a provider caches of a request, in order and without the markers."""
        text = _MARKER.sub("", json.dumps(body))
        body = json.loads(_ONE_TEXT.sub(r"\1", text))  # A marker needs a list, and text does not.
        heads = ("tools", "toolConfig", "system", "systemInstruction", "instructions")
        return [*map(body.get, heads), *_history(body)]

    def blocks(self, step, text, calls):
        protocol = self.place.protocol
        if self.place is PLACES["leaking"]:
            leaked = (json.dumps({"name": c.name, "arguments": c.arguments}) for c in calls)
            markup = "".join(f"\n<tool_call>\n{call}\n</tool_call>" for call in leaked)
            return [f"<think>{thought(step)}</think>{text}{markup}"]
        if protocol == "gemini" and calls:
            first = calls[0]
            calls[0] = ToolCall(first.id, first.name, first.arguments, signature=signature(step))
        signed = "" if protocol in ("chat", "gemini") else signature(step)
        thinking = Thinking(thought(step), signed)
        return [thinking, *([Text(text)] if text else []), *calls]

    def reasoning_returned(self):
        """Returns what the last request has of the model's reasoning, and what it should have."""
        body, protocol, steps = self.bodies[-1], self.place.protocol, range(len(STEPS))
        found = list(_objects(_history(body)))
        if protocol == "chat":
            got = [_chat_thought(message) for message in found if message.get("tool_calls")]
            return got, [thought(step) for step in steps]
        if protocol == "gemini":  # It needs only the signature, on a step's first call.
            got = [part.get("thoughtSignature") for part in found if "functionCall" in part]
            return got, [signature(0), None, signature(1)]
        if protocol == "responses":
            whole = (
                reply.frames(protocol, "")[-1].partition(b"data:")[2] for reply in self.replies
            )
            given = [json.loads(data)["response"]["output"][0] for data in whole]
            got = [o for o in found if o.get("type") == "reasoning" or o.get("id", "")[:3] == "rs_"]
            if all(item["type"] == "item_reference" for item in got):
                return [item["id"] for item in got], [item["id"] for item in given]
            # opencode leaves out the id, which a request that stores nothing does not need.
            keys = (
                "summary",
                "encrypted_content",
                *["id"] * (self.is_translated or "id" in got[0]),
            )
            return tuple([[item.get(key) for key in keys] for item in of] for of in (got, given))
        got = [(b.get("thinking") or b["text"], b["signature"]) for b in found if "signature" in b]
        return got, [(thought(step), signature(step)) for step in steps]


class Reply(Answer):
    """Has an id of its own, since clients join the messages that share one."""

    silences = (0, 0)

    def __init__(self, *content):
        super().__init__(*content)
        self.id = f"reply_{token_hex(8)}"

    def frames(self, protocol, model):
        frames = super().frames(protocol, model)
        return [self.silences[0], *frames[:6], self.silences[1], *frames[6:]]

    def _events(self, model):
        metadata, *events = super()._events(model)
        return [replace(metadata, id=self.id), *events]


def _history(body):
    return body.get("messages") or body.get("input") or body["contents"]


def _objects(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _objects(inner)


def _chat_thought(message):
    in_tags = re.match(r"(?s)<think>(.*)</think>", message.get("content") or "")
    return in_tags[1] if in_tags else message.get("reasoning_content")


def reading_call(body):
    """Returns a function from a path to a call's name and arguments, if a tool can read files."""
    for tool in _objects([body.get("tools"), body.get("toolConfig")]):
        name = tool.get("name")
        fields = next((o["properties"] for o in _objects(tool) if "properties" in o), {})
        if name in ("read", "Read", "read_file"):
            key = next(key for key in fields if "path" in key.lower())
            return lambda path: (name, {key: path})
        if name == "exec_command":
            return lambda path: (name, {"cmd": f"cat {path}", "login": False})
        if name == "exec":  # Codex's freeform tool, which takes JavaScript.
            script = 'text((await tools.exec_command({cmd: "cat %s", login: false})).output);\n'
            return lambda path: (name, {"input": script % path})
    return None


def _claude_faults(body):
    thinking = body.get("thinking", {"type": "disabled"})
    if "temperature" in body and "top_p" in body:
        yield "both temperature and top_p"
    if thinking["type"] != "disabled" and (body.get("temperature", 1) != 1 or "top_k" in body):
        yield "sampling with thinking"
    if thinking.get("budget_tokens", 0) >= body["max_tokens"]:
        yield "no room after thinking"
    if sum("cache_control" in holder for holder in _objects(body)) > 4:
        yield "over four cache markers"


def _converse_faults(body):
    from botocore.session import get_session
    from botocore.validate import ParamValidator

    shape = get_session().get_service_model("bedrock-runtime").shape_for("ConverseStreamRequest")
    if (report := ParamValidator().validate({**body, "modelId": "m"}, shape)).has_errors():
        yield report.generate_report()
    owed = []
    for position, message in enumerate(body["messages"]):
        blocks = message["content"]
        if message["role"] != ("user", "assistant")[position % 2]:
            yield "roles do not alternate"
        if not blocks or any(not block.get("text", ".").strip() for block in blocks):
            yield "blank content"
        if owed != [block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block]:
            yield "results do not match calls"
        owed = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
        if owed and "toolConfig" not in body:
            yield "calls with no toolConfig"
