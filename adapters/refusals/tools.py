"""Mends for tools' schemas and names."""

import re
from collections.abc import Iterator

from tailrace.adapters.protocols.edits.tools import functions_in, schema_key
from tailrace.adapters.refusals.complaint import FAULT, UNSUPPORTED, Complaint
from tailrace.pipeline.adaptation.nodes import nodes_in
from tailrace.pipeline.lessons import Lesson
from tailrace.pipeline.messages import Json
from tailrace.pipeline.profile import SchemaRule

_ABOUT_A_SCHEMA = (
    r"schema|grammar|\.parameters\b|\bparameters\.|(function|tool)\W.{0,80}\bparameters\b"
    r"|\bpattern must|\$ref|\$defs|\b(any|one|all)Of\b|resolving ref"
    r"|for \W\w+\W type,|additionalProperties"
)
_ABOUT_THE_FORMAT = r"response.?(format|schema|json)|output.?(config|format)|text\.format"
#: A wording, and the rule that it asks for.
_RULES: dict[str, SchemaRule] = {
    r"top.level|\broot\b|type: \W?object\W+got|(schema(\.json)?|parameters)\.type\b"
    r"|be of type \W?object": ("object_root"),
    r"missing items|items\W+(missing|(is|field) required)|(have|specify|requires?) \W?items": (
        "array_items"
    ),
    r"missing properties|properties\W+(missing|is required|field required)|have \W?properties": (
        "object_properties"
    ),
    r"non-empty for object": "filled_objects",
    r"additionalProperties.{0,60}false": "closed_objects",
    r"required.{0,80}(every|all) (key|propert)": "all_required",
    r"required.{0,40}not (defined|in properties)|unspecified property|extra required key": (
        "declared_required"
    ),
    r"(properties|required|items)\W+(only allowed for|field predicate)": "matching_keywords",
    r"type.{0,40}\banyOf|anyOf.{0,40}\btype\b": "types_in_alternatives",
    r"\$ref.{0,60}(sibling|keywords|alongside|beside|description)"
    r"|(sibling|description|beside|alongside).{0,60}\$ref": ("bare_references"),
    r"\benum\b.{0,60}(string|empty)": "string_enums",
    r"cannot start list|type\W.{0,60}(array|list|single)\b|unmarshal array.{0,120}\.type\b"
    r"|field predicate": "single_types",
    r"have a \W?type|type\W+(field|key|is (required|missing|not defined))|missing \W?type"
    r"|unrecognized schema|specify the schema type": "typed",
    r"\bpattern\b|regex|unknown escape": "plain_patterns",
    r"repetition": "short_repetitions",
    r"draft|is not of type|not valid under|schema is invalid|valid json ?schema": "current_draft",
}
#: What to try, in turn, when the server says only that it could not use a schema.
_UNEXPLAINED = (
    r"(parse|compile|build|initiali[sz]e|generate).{0,20}(grammar|parser)|conversion failed"
)
_GUESSES: tuple[Json, ...] = (
    {"schema_rules": ("plain_patterns", "short_repetitions")},
    {"schema_rules": ("current_draft",)},
    {"refused_keywords": ("pattern", "format", "not")},
    {"refused_keywords": ("$ref",)},
    {"schema_rules": ("typed",)},
)
#: Without these a tool would lose its parameters.
_ESSENTIAL = {"type", "properties", "items", "required", "description"}


def tool_schemas(complaint: Complaint) -> Iterator[Lesson]:
    if not complaint.says(_ABOUT_A_SCHEMA) or complaint.says(_ABOUT_THE_FORMAT):
        return
    functions = functions_in(complaint.body, complaint.codec)
    nodes = [node for f in functions if (key := schema_key(f)) for node in nodes_in(f[key])]
    if not nodes or complaint.says(r"(\.name|_id|\.id)\W.{0,60}pattern"):
        return
    if complaint.says(r"\.parameters\b|parameters\W? (schema|field)"):
        yield _lesson(schema_rules=("json_schema_field",))
    rules = tuple(rule for wording, rule in _RULES.items() if complaint.says(wording))
    keywords = _refused_keywords(complaint, nodes)
    if keywords and complaint.says(r"unknown name"):
        yield _lesson(refused_keywords=keywords, schema_rules=rules)
    yield from (_lesson(schema_rules=(rule,)) for rule in rules)
    if keywords:
        yield _lesson(refused_keywords=keywords)
    if complaint.says(r"recursi|circular|resolving ref|reference.{0,60}(not|only|must)"):
        yield _lesson(refused_keywords=("$ref",))
    if "current_draft" in rules and complaint.says(r"is not of type|items"):
        yield _lesson(refused_keywords=("prefixItems",))
    if complaint.says(_UNEXPLAINED):
        yield from (Lesson("schema_adapted", settings) for settings in _GUESSES)


def _lesson(**settings: tuple[str, ...]) -> Lesson:
    return Lesson("schema_adapted", {key: value for key, value in settings.items() if value})


def _refused_keywords(complaint: Complaint, nodes: list[Json]) -> tuple[str, ...]:
    """Return the keywords of the schemas that the refusal names."""
    if not complaint.says(rf"{FAULT}|unimplemented") or complaint.says(r"supplied|top.level"):
        return ()
    refused = []
    for keyword in sorted({key for node in nodes for key in node} - _ESSENTIAL):
        name = re.escape(keyword)
        is_distinctive = re.search(r"[$A-Z_-]", keyword)
        wording = (
            rf"(?<![\w$.]){name}(?![\w.\[])|\.{name}\W?:"
            if is_distinctive
            else rf"['\"`]{name}['\"`](?!\s*[:)]\s*['\"{{\[\d])|\.{name}\W?:|keywords?\W+{name}\b"
            rf"|\b{name} (keyword|is not|are not)|a valid {name}\b"
        )
        # A path to the fault goes through keywords that are not at fault.
        if re.search(wording, re.sub(r"context=\([^)]*\)", "", complaint.text)):
            refused += _formats(complaint, nodes) if keyword == "format" else [keyword]
    return tuple(refused) if complaint.says(rf"{UNSUPPORTED}|invalid|not a valid|unimpl") else ()


def _formats(complaint: Complaint, nodes: list[Json]) -> list[str]:
    """Refuse only some formats, if the refusal lists those that it takes or those it does not."""
    used = sorted({node["format"] for node in nodes if isinstance(node.get("format"), str)})
    named = [name for name in used if complaint.says(rf"['\"`]{re.escape(name)}['\"`]")]
    if complaint.says(r"\bonly ['\"`]|supported formats"):
        named = [name for name in used if name not in named]
    return [f"format={name}" for name in named] or ["format"]


def tool_names(complaint: Complaint) -> Iterator[Lesson]:
    about = r"(tool|function)s?\b.{0,60}\bnames?\b|(tool|function).?(use\.|call\.)?name|\.name\b"
    if complaint.says(r"(tool|function).{0,80}(unique|duplicat|more than once|already)|duplicate"):
        yield Lesson("tool_name_mended", {"unique_tools": True})
    if not complaint.says(f"{about}|(工具|函数)的?名"):
        return
    patterns = []
    longest = complaint.longest()
    if longest or complaint.says("too long|[过太超]长"):
        patterns.append(f"(?s).{{0,{longest or 64}}}")
    if complaint.says(
        r"pattern|a-z|alphanumeric|letters|underscore|invalid (\w+ )?(name|char)|非法|无效"
    ):
        patterns.append(_name_pattern(complaint))
    if patterns:
        yield Lesson("tool_name_mended", {"tool_name_patterns": tuple(patterns)})


def _name_pattern(complaint: Complaint) -> str:
    """Build the pattern from known pieces. A provider's own is never compiled."""
    stated = "".join(re.findall(r"\[[^\]]*a-z[^\]]*\]", complaint.text, re.IGNORECASE))
    marks = re.sub(r"\w-\w", "", stated)
    words = {".": r"\b(dots?|periods?)\b", ":": "colons?"}
    allowed = [mark for mark, word in words.items() if mark in marks or complaint.says(word)]
    allowed += ["-"] if "-" in marks or not stated else []
    first = "(?=[A-Za-z_])" if complaint.says(r"(start|begin) with|\[a-zA-Z_?\]\[") else ""
    return f"{first}[A-Za-z0-9_{''.join(allowed)}]+"
