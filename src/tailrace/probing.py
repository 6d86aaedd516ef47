"""Measures what an endpoint does, with a few small requests."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

from tailrace.adapters.rules import Rule, read_rules
from tailrace.model import Model
from tailrace.pipeline.errors import AuthError, Error, InvalidAnswer, MalformedStream, ProviderError
from tailrace.pipeline.messages import Message, Thinking
from tailrace.pipeline.notices import Notice
from tailrace.pipeline.request import Tool

_CODEWORD = "heron"
_INSTRUCTION = (
    f"The codeword is {_CODEWORD}. When you are asked for the codeword, say only that word."
)
_ASK = Message.user("What is the codeword?")
_SUM = "What is 17 + 25? Answer with the number."
_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TOOL = Tool("get_weather", "Gives the weather in a city.", _SCHEMA)
_CHAT_SWITCHES = ("template", "effort", "switch", "flag", "effort_object")
_MAX_TOKENS = 1024


class Finding(NamedTuple):
    subject: str
    result: str
    #: What a profile should say because of it.
    settings: Mapping[str, Any] = {}


class Probe:
    """`options` are those of `Model`. A failure of the first request is raised."""

    def __init__(self, name: str, **options: Any) -> None:
        self._name = name
        self._rules = read_rules(options.pop("profile", None))
        self._options = options
        self._notices: list[Notice] = []
        self.target = self._model().target

    def _model(self, **settings: Any) -> Model:
        self._notices.clear()
        rules = [*self._rules, Rule(settings)]
        return Model(self._name, profile=rules, on_notice=self._notices.append, **self._options)

    def _noticed(self, kind: str) -> bool:
        return any(notice.kind == kind for notice in self._notices)

    async def _ask(
        self, messages: Any, settings: Mapping[str, Any], **parameters: Any
    ) -> Message | None:
        """None if the endpoint rejected the request, or made no sense of it."""
        async with self._model(**settings) as model:
            try:
                return await model.complete(messages, max_tokens=_MAX_TOKENS, **parameters)
            except Error as error:
                if not _is_a_no(error):
                    raise
                return None

    async def findings(self) -> AsyncIterator[Finding]:
        async with self._model() as model:
            plain = await model.complete([_ASK], max_tokens=_MAX_TOKENS)
        yield await self._role("system", plain)
        yield await self._role("developer", plain)
        for finding in await self._thinking(plain):
            yield finding
        yield await self._calls()
        yield await self._schemas()

    async def _role(self, role: str, plain: Message) -> Finding:
        subject = f"{role} role"
        if role == "developer" and self.target.protocol not in ("chat", "responses"):
            return Finding(subject, "not in this protocol")
        settings = {"developer_role": True, "system_messages": "anywhere"}
        reply = await self._ask(
            [Message(role, Message.system(_INSTRUCTION).blocks), _ASK], settings
        )
        tokens, before = reply and reply.usage.input_tokens, plain.usage.input_tokens
        # A weak model may ignore what it was sent. An unchanged count shows that it was not sent.
        if reply and _CODEWORD in reply.text.lower():
            result = "honoured"
        elif reply is None or (tokens and tokens == before):
            result = "rejected" if reply is None else "silently dropped"
        else:
            result = "accepted, but not obeyed"
        if role == "developer":
            return Finding(subject, result, {"developer_role": result == "honoured"})
        lost = result in ("rejected", "silently dropped")
        return Finding(subject, result, {"system_messages": "none"} if lost else {})

    async def _thinking(self, plain: Message) -> list[Finding]:
        usual = self.target.profile.thinking_style
        others = _CHAT_SWITCHES if self.target.protocol == "chat" else ()
        closer = (
            self.target.profile.think_tags[0][1] if self.target.profile.think_tags else "</think>"
        )
        thought = plain if _thinks(plain, closer) else None
        switch = Finding("thinking switch", "none works")
        for style in dict.fromkeys(s for s in (usual, *others) if s != "none"):
            levels = {
                "thinking_levels": tuple(
                    dict.fromkeys(("off", *self.target.profile.thinking_levels))
                )
            }
            settings = {"thinking_style": style, **levels}
            # Whichever way the model leans, the switch must move it the other way.
            reply = await self._ask(_SUM, settings, thinking="off" if thought else "low")
            if reply is None or self._noticed("parameter_refused"):
                continue
            if _thinks(reply, closer) != bool(thought):
                found = settings if thought else {"thinking_style": style}
                switch = Finding(switch.subject, f"works ({style})", found)
                thought = thought or reply
                break
        if thought is None:
            return [
                Finding(switch.subject, "no thinking to switch"),
                Finding("reasoning", "none seen"),
            ]
        return [switch, _reasoning_place(thought, closer)]

    async def _calls(self) -> Finding:
        prompt = "What is the weather in Oslo? Use the tool."
        reply = await self._ask(prompt, {"recover_calls": True}, tools=[_TOOL])
        if reply is None or not reply.tool_calls:
            return Finding("tool calls", "rejected or broken" if reply is None else "none was made")
        if self._noticed("call_recovered"):
            return Finding("tool calls", "leak into the text; recovered", {"recover_calls": True})
        return Finding("tool calls", "work")

    async def _schemas(self) -> Finding:
        """The prompt does not mention JSON, so only an enforced schema gives the value."""
        for mode in ("schema", "tool", "prompt"):
            async with self._model(structured=mode) as model:
                try:
                    await model.structured(
                        "Name a city in Norway.", _SCHEMA, attempts=1, max_tokens=_MAX_TOKENS
                    )
                except Error as error:
                    if not _is_a_no(error):
                        raise
                    continue
            if mode != "schema" or not any("response_format" in n.text for n in self._notices):
                how = {
                    "schema": "work",
                    "tool": "only as a forced tool",
                    "prompt": "only in the prompt",
                }
                return Finding("schemas", how[mode], {"structured": mode})
        return Finding("schemas", "no valid answer")


def _is_a_no(error: Error) -> bool:
    """Templates that reject a role often answer 500. Being rate limited says nothing."""
    if isinstance(error, ProviderError):
        return error.status in (400, 404, 422, 500, 501) and not isinstance(error, AuthError)
    return isinstance(error, InvalidAnswer | MalformedStream)


def _thinks(reply: Message, closer: str) -> bool:
    thought = reply.text.partition(closer)[0] if closer in reply.text else reply.thinking
    return bool(thought.strip() or reply.usage.reasoning_tokens)


def _reasoning_place(reply: Message, closer: str) -> Finding:
    block = next((b for b in reply.blocks if isinstance(b, Thinking) and b.text.strip()), None)
    if block is not None:
        place = (
            f"in {block.tags[0]} tags" if block.tags else f"in {block.channel or 'its own blocks'}"
        )
        return Finding("reasoning", place)
    if closer in reply.text:
        return Finding("reasoning", f"before a lone {closer}", {"opens_think_tag": True})
    return Finding("reasoning", "hidden")
