"""A stand-in for OpenAI's and Anthropic's APIs, which refuses what their manuals say that they do.

Its model makes the calls that it is given, and says "done" once it has their results.
"""

import json
import re

import jsonschema

from tests.support.web import JSON

NAME = re.compile("[a-zA-Z0-9_-]{1,64}")
FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
SHARED = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum"}
SHARED |= {"const", "description", "title", "format", "pattern", "$ref", "$defs"}
NUMBERS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def parts_of(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for each in [*inner, *schema.get("$defs", {}).values(), schema.get("items")]:
        if isinstance(each, dict):
            yield from parts_of(each)


def kinds_of(schema):
    kind = schema.get("type", [])
    return [kind] if isinstance(kind, str) else kind


def check_tools(tools, is_openai):
    assert len({name for name, _, _ in tools}) == len(tools), "names must be unique"
    optional = unions = 0
    for name, schema, is_strict in tools:
        assert NAME.fullmatch(name), f"bad name {name}"
        jsonschema.Draft202012Validator.check_schema(schema)
        assert schema["type"] == "object" and "properties" in schema
        assert not {"anyOf", "oneOf", "allOf", "enum", "not"} & set(schema), "at the top"
        assert is_openai or all(
            re.fullmatch(r"[\w.-]{1,64}", k, re.A) for k in schema["properties"]
        )
        for part in parts_of(schema):
            assert "array" not in kinds_of(part) or "items" in part, "an array needs items"
            if not is_strict:
                continue
            allowed = SHARED | (NUMBERS | {"minItems", "maxItems"} if is_openai else {"default"})
            assert set(part) <= allowed, f"not permitted: {set(part) - allowed}"
            assert {"type", "anyOf", "$ref"} & set(part), "a schema must have a type"
            assert part.get("format", "date") in FORMATS
            unions += "anyOf" in part or len(kinds_of(part)) > 1
            if "object" in kinds_of(part):
                assert part.get("additionalProperties") is False
                optional += len(set(part["properties"]) - set(part["required"]))
    if is_openai:
        assert optional == 0, "every property must be required"
    else:
        assert sum(is_strict for _, _, is_strict in tools) <= 20
        assert optional <= 24 and unions <= 16


class Provider:
    """`calls` holds a name and arguments, or their raw text, for each call to make."""

    def __init__(self, calls):
        self.calls, self.tools, self.results, self.attached = calls, {}, {}, []

    def __call__(self, request):
        serve = {
            "completions": self._chat,
            "responses": self._responses,
            "messages": self._messages,
        }
        try:
            return (
                200,
                JSON,
                json.dumps(serve[request.path.rpartition("/")[2]](request.message)).encode(),
            )
        except Exception as error:
            return 400, JSON, json.dumps({"error": {"message": repr(error)}}).encode()

    def _wanted(self, tools, is_openai):
        check_tools(tools, is_openai)
        self.tools = {name: (schema, is_strict) for name, schema, is_strict in tools}
        if self.results:
            assert list(self.results) == [f"c{n}" for n in range(len(self.calls))]
            return []
        for name, arguments in self.calls:
            if self.tools.get(name, (None, False))[1] and not isinstance(arguments, str):
                jsonschema.validate(arguments, self.tools[name][0])
        written = [
            a if isinstance(a, str) or not is_openai else json.dumps(a) for _, a in self.calls
        ]
        return [
            (f"c{n}", call[0], given) for n, (call, given) in enumerate(zip(self.calls, written))
        ]

    def _chat(self, body):
        roles = [each["role"] for each in body["messages"]]
        assert "user tool" not in " ".join(roles), "results must follow their calls"
        for message in body["messages"][1:]:
            if message["role"] == "tool":
                assert isinstance(message["content"], str)
                self.results[message["tool_call_id"]] = message["content"]
            elif message["role"] == "user":
                self.attached += [each for each in message["content"] if each["type"] != "text"]
        functions = [each["function"] for each in body["tools"]]
        tools = [(f["name"], f["parameters"], f.get("strict", False)) for f in functions]
        calls = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id, name, arguments in self._wanted(tools, True)
        ]
        message = {"role": "assistant", **({"tool_calls": calls} if calls else {"content": "done"})}
        return {"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}

    def _responses(self, body):
        for item in body["input"]:
            if item.get("type") == "function_call_output":
                self._take(item["call_id"], item["output"], "input_text")
        tools = [(f["name"], f["parameters"], f.get("strict", True)) for f in body["tools"]]
        calls = [
            {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
            for id, name, arguments in self._wanted(tools, True)
        ]
        return {"output": [{"type": "reasoning", "id": "r", "summary": []}, *calls]}

    def _messages(self, body):
        assert len(body["messages"]) in (1, 3), "results must be in one message"
        for block in body["messages"][2]["content"] if body["messages"][2:] else ():
            kinds = {part["type"] for part in block["content"]}
            assert kinds == {"text"} or not block["is_error"], "an error takes only text"
            self._take(block["tool_use_id"], block["content"], "text")
            self.results[block["tool_use_id"]] = (
                "Error:\n" * block["is_error"] + self.results[block["tool_use_id"]]
            )
        for block in self.attached:
            assert block["source"]["media_type"] in (
                IMAGES if block["type"] == "image" else ["application/pdf"]
            )
        tools = [(t["name"], t["input_schema"], t.get("strict", False)) for t in body["tools"]]
        calls = [
            {"type": "tool_use", "id": id, "name": name, "input": arguments}
            for id, name, arguments in self._wanted(tools, False)
        ]
        content = [{"type": "text", "text": "done"}, *calls]
        return {"type": "message", "role": "assistant", "content": content}

    def _take(self, id, content, text):
        blocks = [{"type": text, "text": content}] if isinstance(content, str) else content
        texts = [each["text"] for each in blocks if each["type"] == text]
        assert all(each.strip() for each in texts), "a text cannot be blank"
        self.results[id] = "\n".join(texts)
        self.attached += [each for each in blocks if each["type"] != text]
