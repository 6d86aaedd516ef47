"""Random conversations, and the harm that runtimes and their stores do to them.

Whatever a user or a tool said is marked KEEP and a number, so that its loss can be seen.
"""

import copy
import itertools
import json
import re

from msgspec import to_builtins
from msgspec.structs import replace

from tailrace import File, Image, Message, Text, Thinking, Tool, ToolCall, ToolResult, Wire
from tailrace.adapters.protocols.registry import protocol_named
from tailrace.assembly import Assembly
from tailrace.pipeline.profile import Target
from tailrace.targets import find_target

from .places import HISTORY_KEY

PICTURE = Image("aW1hZ2U=", "image/png")
PAPER = File("JVBERi0=", "application/pdf", name="paper.pdf")
_ASSEMBLY = Assembly()


def marks(value):
    return set(re.findall(r"KEEP\d+\.", ascii(value)))


def origin_of(place):
    return find_target(_ASSEMBLY, place.name, place.protocol, {}).origin


class Author:
    """Writes healthy turns, as the model at `place` would have left them."""

    def __init__(self, random, place):
        self.random, self.place, self.origin = random, place, origin_of(place)
        self.count = itertools.count(random.randrange(10**6) * 1000)

    def kept(self):
        return Text(f"KEEP{next(self.count)}. " + self.random.choice(["", "é 🙂", "\n"]))

    def conversation(self):
        random = self.random
        messages = [Message.system(self.kept())] * (random.random() < 0.4)
        for _ in range(random.randint(1, 3)):
            messages.append(
                Message.user(self.kept(), *random.choice([(), (), (PICTURE,), (PAPER,)]))
            )
            for _ in range(random.choice([0, 1, 1, 2])):
                messages.append(reply := self.reply(calls=random.choice([1, 1, 2, 3])))
                messages += (Message.tool(call.id, self.kept()) for call in reply.tool_calls)
            messages.append(self.reply())
        return [*messages, Message.user(self.kept())]

    def reply(self, calls=0):
        protocol, vendor, n = self.place.protocol, self.place.vendor, next(self.count)
        signs_calls = "gemini-3" in self.place.model
        blocks = []
        if vendor in ("deepseek", "kimi") and protocol == "chat":
            blocks.append(Thinking("Hm.", channel="reasoning_content"))
        elif protocol == "bedrock" and "claude" not in self.place.model:
            blocks += [Thinking("Hm.")] * ("nova-2" in self.place.model)
        elif protocol != "chat" and self.random.random() < 0.6:
            signature = f"sig{n}" if protocol != "gemini" else ""
            blocks.append(Thinking("Hm.", signature, wire=self._item(id=f"rs_{n}")))
        if not calls or self.random.random() < 0.5:
            item = self._item(id=f"msg_{n}", type="message", role="assistant", content=[])
            blocks.append(Text(f"Answer {n}", wire=item))
        for slot in range(calls):
            number = next(self.count)
            call_id = f"{number:09}" if vendor == "mistral" else f"call_{number}"
            signature = f"sig{number}" if signs_calls and not slot else ""
            name, item = self.random.choice(["read", "write"]), self._item(id=f"fc_{number}")
            blocks.append(ToolCall(call_id, name, {"n": n}, f'{{"n": {n}}}', True, signature, item))
        return Message("assistant", tuple(blocks), self.origin, "tool_calls" if calls else "stop")

    def _item(self, **fields):
        return Wire("responses", fields) if self.place.protocol == "responses" else None


def damaged(author):
    """A conversation after up to four accidents."""
    random, messages = author.random, author.conversation()
    for _ in range(random.randint(1, 4)):
        at = random.randrange(len(messages))
        messages = (
            random.choice([_misfiled, _intruded, _corrupted])(messages, at, author) or messages
        )
    return messages


def _misfiled(messages, at, author):
    """Lost, repeated, cut short or out of order."""
    rest, to = [*messages[:at], *messages[at + 1 :]], author.random.randrange(len(messages))
    return author.random.choice(
        [
            rest,
            messages[at:],
            messages[: at + 1],
            [*messages[: at + 1], *messages[at:]],
            [*rest[:to], messages[at], *rest[to:]],
        ]
    )


def _intruded(messages, at, author):
    random, kept = author.random, author.kept
    results = [
        block for message in messages for block in message.blocks if type(block) is ToolResult
    ]
    call_id = random.choice(results).call_id if results else "gone"
    role = random.choice(["user", "assistant", "system", "developer"])
    intruder = random.choice(
        [
            Message(role, (kept(),)),
            Message(role, random.choice([(), (Text(""),), (Text(" \n"),)])),
            Message.tool(
                random.choice([call_id, "gone", ""]), kept(), *random.choice([(), (PICTURE,)])
            ),
            Message.tool(
                call_id, *random.choice([(), ("",), (" ",)]), is_error=random.random() < 0.5
            ),
            Message("assistant", (Thinking("Hm.", random.choice(["", "sig"])),), author.origin),
            Message("assistant", (Thinking("Hm.", tags=("<think>", "</think>")),), author.origin),
            Message(role, (kept(), ToolResult(call_id, (kept(),)))),
            author.reply(calls=random.randint(0, 2)),
        ]
    )
    return [*messages[:at], intruder, *messages[at:]]


def _corrupted(messages, at, author):
    random, message = author.random, messages[at]
    if not message.blocks:
        return messages
    blocks, spot = list(message.blocks), random.randrange(len(message.blocks))
    block, stray = blocks[spot], random.choice([Thinking("Hm.", "sig"), ToolCall("stray", "read")])
    if type(block) is ToolCall and random.random() < 0.5:
        new_id = random.choice(["", "same", "functions.read:0", "x" * 70 + block.id])
        return [_with_id(other, block.id, new_id) for other in messages]
    if type(block) is ToolCall:
        raw = random.choice(['{"n": ', "", "[1]", '"{}"', '{"n": "a\nb"}'])
        broken = replace(block, arguments={}, raw=raw, complete=False)
        blocks[spot] = random.choice(
            [broken, replace(block, name=""), replace(block, signature="")]
        )
    elif type(block) is ToolResult:
        inner = random.choice(
            [stray, PICTURE, Text(""), Text("\ud83d"), ToolResult("in", (author.kept(),))]
        )
        blocks[spot] = replace(block, blocks=(*block.blocks, inner))
    elif random.random() < 0.3:
        return [
            *messages[:at],
            replace(message, blocks=tuple(blocks[:spot]), finish="error"),
            *messages[at + 1 :],
        ]
    else:
        blocks.insert(spot, random.choice([stray, Text(""), Text("cut \ud83d"), Thinking("Hm.")]))
    return [*messages[:at], replace(message, blocks=tuple(blocks)), *messages[at + 1 :]]


def _with_id(message, old, new):
    def renamed(block):
        if type(block) is ToolCall and block.id == old:
            return replace(block, id=new)
        return (
            replace(block, call_id=new)
            if type(block) is ToolResult and block.call_id == old
            else block
        )

    return replace(message, blocks=tuple(map(renamed, message.blocks)))


def spelled(messages, place):
    """The messages as a body, faults and all, as a careless runtime would build it."""
    codec, target = protocol_named(place.protocol).codec, Target(place.protocol, model=place.model)
    if place.protocol != "anthropic":  # Only there can a result stand anywhere.
        messages = list(map(_with_plain_results, messages))
    body = codec.new_body(target) | {"vendor_field": {"kept": [1, None]}}
    if place.protocol == "bedrock":
        body = codec.write_tools(body, [Tool("read")], ())
    return json.loads(
        json.dumps(
            codec.with_items(body, codec.write_items(messages, {}, target)), default=to_builtins
        )
    )


def _with_plain_results(message):
    if ToolResult not in map(type, message.blocks):
        return message
    blocks = (
        replace(b, blocks=tuple(inner for inner in b.blocks if type(inner) is not ToolResult))
        if type(b) is ToolResult
        else b
        for b in message.blocks
    )
    return replace(message, role="tool" if message.role == "tool" else "user", blocks=tuple(blocks))


def mangled(body, place, random):
    """The body with faults that only its wire form can have."""
    body = copy.deepcopy(body)
    if place.protocol == "responses" and random.random() < 0.5:
        del body["store"]
    items = body[HISTORY_KEY[place.protocol]]
    for _ in range(random.randint(0, 3) if items else 0):
        at = random.randrange(len(items))
        if random.random() < 0.2:
            items.insert(at, copy.deepcopy(items[at]))
        elif random.random() < 0.2 and len(items) > 1:
            del items[at]
        else:
            _MANGLERS[place.protocol](items[at], random)
    return body


def misshapen(body, random):
    """The body with one or two of its values removed, or replaced by one of any type."""
    for _ in range(random.randint(1, 2)):
        holder, key = random.choice(list(_slots(body)))
        if random.random() < 0.2:
            del holder[key]
        else:
            holder[key] = random.choice(
                [None, 7, True, "text", [], [None], ["text"], {}, {"a": {}}]
            )
    return body


def _slots(holder):
    for key in range(len(holder)) if isinstance(holder, list) else holder:
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _slots(holder[key])


def _mangle_chat(item, random):
    if calls := item.get("tool_calls"):
        if random.random() < 0.5:
            random.choice(calls)["function"]["arguments"] = random.choice([None, {"n": 1}, [1], ""])
        else:
            item.pop("reasoning_content", None)
    elif item["role"] == "assistant":
        thinking = [{"type": "thinking", "thinking": "Hm."}]
        changes = [
            {"tool_calls": []},
            {"content": None},
            {"content": thinking},
            {"reasoning_content": "Hm."},
        ]
        item.update(random.choice(changes))
    elif item["role"] == "tool":
        item["content"] = random.choice([None, {"said": str(item["content"])}])


def _mangle_responses(item, random):
    if item.get("type") == "function_call":
        item.update(random.choice([{"id": item["call_id"] or "c"}, {"arguments": {"n": 1}}]))
    elif item.get("type") == "function_call_output":
        item["output"] = random.choice([{"said": item["output"]}, [{"said": item["output"]}], None])
    elif item.get("role") == "assistant" and random.random() < 0.5:
        item["content"] = [{"type": "input_text", "text": "Answer"}]
    else:
        item.pop(random.choice(["id", "encrypted_content"]), None)


def _mangle_anthropic(item, random):
    if isinstance(item["content"], list) and item["content"]:
        block = random.choice(item["content"])
        block.pop("signature", None)
        if "input" in block:
            block["input"] = random.choice([None, '{"n": 1}', [1]])
        random.shuffle(item["content"])


def _mangle_gemini(item, random):
    for part in item["parts"]:
        part.pop("thoughtSignature", None)
        if result := part.get("functionResponse"):
            result["response"] = random.choice([result["response"], [result["response"]]])
    if item["role"] == "user" and random.random() < 0.5:
        item["parts"].insert(random.randint(0, len(item["parts"])), {"text": "Also this."})


def _mangle_bedrock(item, random):
    for block in item["content"]:
        if "toolUse" in block:
            block["toolUse"]["input"] = random.choice([None, '{"n": 1}', [1], {"": 1}])
        elif "toolResult" in block:
            block["toolResult"]["content"].append(random.choice([{"json": [1]}, {"text": " "}]))
        elif "document" in block:
            block["document"]["name"] += ".pdf"
    random.shuffle(item["content"])


_MANGLERS = {
    "bedrock": _mangle_bedrock,
    "chat": _mangle_chat,
    "responses": _mangle_responses,
    "anthropic": _mangle_anthropic,
    "gemini": _mangle_gemini,
}
