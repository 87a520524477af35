"""The things that a handler can ask its client, and the reading of their answers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Callable, Generic, TypeVar

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.messages import drop_none, object_at
from mcpgreen.protocol.questions import ElicitAnswer, Root, RootList, SampleResult
from mcpgreen.runtime.waiting import Event
from mcpgreen.schema.arguments.forms import Form
from mcpgreen.schema.results.jsonable import is_collection, to_jsonable
from mcpgreen.schema.results.return_values import message_json, text_of

T = TypeVar("T")

ELICIT = "elicitation/create"


class Question(Generic[T]):
    """One of several questions for `Context.ask`. Each static method mirrors one of Context."""

    def __init__(
        self, method: str, params: Json, read: Callable[[Json], T], withdrawn: Event | None = None
    ) -> None:
        if method == ELICIT and params.get("mode") == "url" and not params.get("elicitationId"):
            params = {**params, "elicitationId": os.urandom(16).hex()}
        self.method = method
        self.params = params
        self.read = read
        # A gateway sets this when the mounted server that asked no longer wants the answer.
        self.withdrawn = withdrawn

    @staticmethod
    def elicit(message: str, fields: Any = None) -> Question[ElicitAnswer]:
        """A form, as for `Context.elicit`."""
        form = Form({} if fields is None else fields)
        params = {"mode": "form", "message": str(message), "requestedSchema": form.schema}
        return Question(ELICIT, params, partial(_read_form, form))

    @staticmethod
    def elicit_url(
        message: str, url: str, *, elicitation_id: str | None = None
    ) -> Question[ElicitAnswer]:
        """A page to visit, as for `Context.elicit_url`."""
        if not isinstance(url, str) or "://" not in url:
            raise ValueError("A URL question needs a whole URL, such as https://example.com/pay.")

        def read(answer: Json) -> ElicitAnswer:
            given = ElicitAnswer.wrap({"action": ElicitAnswer.from_wire(answer).action})
            given.elicitation_id = question.params["elicitationId"]
            return given

        params = drop_none(mode="url", message=str(message), url=url, elicitationId=elicitation_id)
        question = Question(ELICIT, params, read)
        return question

    @staticmethod
    def sample(
        messages: Any,
        *,
        max_tokens: int = 1024,
        system_prompt: str | None = None,
        temperature: float | None = None,
        stop_sequences: Iterable[str] | None = None,
        model_preferences: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Question[SampleResult]:
        """A request to the client's model, as for `Context.sample`."""
        listed = messages if is_collection(messages) else [messages]
        params = drop_none(
            messages=[_sampling_message(each) for each in listed],
            maxTokens=max_tokens,
            systemPrompt=system_prompt,
            temperature=temperature,
            stopSequences=stop_sequences,
            modelPreferences=model_preferences,
            metadata=metadata,
        )
        return Question("sampling/createMessage", to_jsonable(params), SampleResult.from_wire)

    @staticmethod
    def roots() -> Question[list[Root]]:
        """The client's folders, as for `Context.roots`."""
        return Question("roots/list", {}, lambda answer: RootList.from_wire(answer).roots)


def _read_form(form: Form, answer: Json) -> ElicitAnswer:
    given = ElicitAnswer.from_wire(answer)
    if not given.accepted:
        return ElicitAnswer.wrap({"action": given.action})
    try:
        content, value = form.read(given.content)
    except ValueError as error:
        raise ToolError(f"The answer does not fit the form. {error}") from None
    accepted = ElicitAnswer.accept(content)
    accepted.value = value
    return accepted


def _sampling_message(given: Any) -> Json:
    """Write one message for a model, which takes no resources or links but as text."""
    message = message_json(given)
    block = message["content"]
    if block["type"] not in ("text", "image", "audio"):
        block = {"type": "text", "text": text_of(object_at(block, "resource").get("text", block))}
    return {"role": message["role"], "content": block}
