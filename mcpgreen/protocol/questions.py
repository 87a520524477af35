"""The records of a server's questions and notifications to a client, and of the answers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from mcpgreen.errors import ProtocolError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.content import Content, block_json, joined_text
from mcpgreen.protocol.messages import drop_none, object_at
from mcpgreen.protocol.record import Member, NestedList, Record


class FromServer(Record):
    """What a client's callback receives. `server` is the name of the client it came through."""

    server: str = ""


class Notice(str):
    """A kind of list, a URI or a question's id, with the name of the `server` that sent it."""

    server: str = ""


class LogMessage(FromServer):
    """A log entry from a server."""

    level: Member[str] = Member("level", str, default="info")
    logger: Member[str | None] = Member("logger", str)
    data: Member[Any] = Member("data", object)


class ElicitRequest(FromServer):
    """A question for the user: a form with a `schema`, or a `url` to visit."""

    message: Member[str] = Member("message", str, required=True)
    mode: Member[str] = Member("mode", str, default="form")
    schema: Member[Json] = Member("requestedSchema", dict, default=dict)
    url: Member[str] = Member("url", str, default="")
    elicitation_id: Member[str | None] = Member("elicitationId", str)

    @property
    def fields(self) -> dict[str, Json]:
        """The JSON Schema of each field of the form, by name."""
        properties = object_at(self.schema, "properties")
        return {name: object_at(properties, name) for name in properties}


class ElicitAnswer(Record):
    """The user's answer to a question.

    On the server, `value` is the filled dataclass if the form was one, and `elicitation_id`
    names a URL question for `Server.elicitation_complete`.
    """

    action: Member[str] = Member("action", str, required=True)
    value: Any = None
    elicitation_id: str | None = None

    @classmethod
    def accept(cls, content: Mapping[str, Any] | None = None) -> ElicitAnswer:
        """The user filled in the form, or agreed to open the URL."""
        filled = None if content is None else dict(content)
        return cls.wrap(drop_none(action="accept", content=filled))

    @classmethod
    def decline(cls) -> ElicitAnswer:
        """The user said no."""
        return cls.wrap({"action": "decline"})

    @classmethod
    def cancel(cls) -> ElicitAnswer:
        """The user made no choice."""
        return cls.wrap({"action": "cancel"})

    @classmethod
    def check(cls, raw: Any, where: str) -> None:
        """Raise ProtocolError unless `raw` holds one of the three actions."""
        super().check(raw, where)
        if raw["action"] not in ("accept", "decline", "cancel"):
            raise ProtocolError(f"{where}.action should be accept, decline or cancel.")

    @property
    def content(self) -> Json:
        """The filled fields; empty unless a form was accepted."""
        return object_at(self.raw, "content")

    @property
    def accepted(self) -> bool:
        """Whether the user accepted."""
        return self.action == "accept"

    @property
    def declined(self) -> bool:
        """Whether the user said no."""
        return self.action == "decline"

    @property
    def cancelled(self) -> bool:
        """Whether the question was dismissed, or withdrawn unanswered."""
        return self.action == "cancel"


class SampleMessage(Record):
    """One turn of a conversation with the client's model."""

    role: Member[str] = Member("role", str, required=True)
    content = NestedList("content", Content, required=True, or_one=True)

    @property
    def text(self) -> str:
        """The text blocks, joined by newlines."""
        return joined_text(self.content)


class SampleRequest(FromServer):
    """A request to run the client's model."""

    messages = NestedList("messages", SampleMessage, required=True)
    max_tokens: Member[int | None] = Member("maxTokens", int)
    system_prompt: Member[str | None] = Member("systemPrompt", str)
    temperature: Member[float | None] = Member("temperature", float)
    stop_sequences: Member[list[str] | None] = Member("stopSequences", list)
    model_preferences: Member[Json | None] = Member("modelPreferences", dict)


class SampleResult(SampleMessage):
    """What the client's model said."""

    model: Member[str] = Member("model", str, default="unknown")
    stop_reason: Member[str | None] = Member("stopReason", str)

    def __init__(
        self,
        content: str | Content | Iterable[str | Content],
        *,
        model: str = "unknown",
        stop_reason: str | None = None,
    ) -> None:
        if isinstance(content, (str, Content)):
            blocks: Json | list[Json] = block_json(content)
        else:
            blocks = [block_json(block) for block in content]
        self.raw = drop_none(role="assistant", content=blocks, model=model, stopReason=stop_reason)


class Root(Record):
    """A folder that the client invites servers to work in."""

    uri: Member[str] = Member("uri", str, required=True)
    name: Member[str | None] = Member("name", str)

    def __init__(self, uri: str, name: str | None = None) -> None:
        self.raw = drop_none(uri=uri, name=name)


class RootList(Record):
    """The answer to `roots/list`."""

    roots = NestedList("roots", Root, required=True)
