"""Makes a tool of each command, and runs it in this process, where it cannot prompt."""

from __future__ import annotations

import getpass
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any, Callable, NamedTuple

from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.expose.commands.effects import Stopped, checking_effects, refuse_chosen_file
from mcpgreen.expose.commands.options import Level, argv_for
from mcpgreen.expose.patterns import Patterns
from mcpgreen.protocol.results import ToolResult
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.scope import setting
from mcpgreen.schema.portability.names import portable_tool_names
from mcpgreen.server.context import Context
from mcpgreen.server.features.sources import Entry, Invocation, Source
from mcpgreen.server.features.tools import Tool
from mcpgreen.server.seam import MODEL_RESULT_BYTES

_PROMPTED = "The command asks for input, which a tool cannot give. Give it as an argument."
# Inside a command, the methods of stdin that it has tried to read with. None outside one.
_prompts: ContextVar[list[str] | None] = ContextVar("mcpgreen.prompts", default=None)


class CliCommand(NamedTuple):
    """A program or one of its subcommands, which `run(argv)` runs.

    Its `levels` are those of the groups above it, and last its own.
    """

    name: str
    description: str
    levels: list[Level]
    run: Callable[[list[str]], Any]

    @property
    def tool_name(self) -> str:
        """Its name, as every host accepts it."""
        return portable_tool_names([self.name])[self.name]

    @property
    def as_typed(self) -> str:
        """Its name, with spaces before its subcommands."""
        words = [level.word for level in self.levels if level.word is not None]
        before = self.name.removesuffix("_".join(words))
        return " ".join([before.removesuffix("_"), *words]).strip() if words else self.name


def servable(commands: Iterable[CliCommand]) -> list[CliCommand]:
    """Return the commands that can be tools, and report what is left out. Raises ConfigError."""
    served: list[CliCommand] = []
    # By the name of each tool, the last command that has it.
    typed_names: dict[str, str] = {}
    for command in commands:
        outputs = [each for level in command.levels for each in level.options if each.writes_a_file]
        names = ", ".join(option.name for option in outputs)
        if any(option.required for option in outputs):
            report(f"Skipped {command.as_typed}: it needs {names}, which names a file to write.")
            continue
        if outputs:
            report(f"Skipped the option {names} of {command.as_typed}: it names a file to write.")
        earlier = typed_names.get(command.tool_name, command.as_typed)
        if earlier != command.as_typed:
            report(
                f"The command {earlier!r} is not served, because {command.as_typed!r} is the tool "
                f"{command.tool_name} too. Rename one, or leave it out."
            )
        typed_names[command.tool_name] = command.as_typed
        served.append(command)
    if not served:
        raise ConfigError("No command is left to serve.")
    return served


class PrivilegedTools(Source):
    """Tools that check no permission, so a remote caller has them only if `allow(ctx)` is true.

    Any of them may change something, so a token that has scopes needs the write scope.
    """

    def __init__(self, label: str, tools: Iterable[Entry], allow: Callable[[Context], Any]) -> None:
        self._label = label
        self._tools = {tool.name: tool for tool in tools}
        self._allow = allow
        for tool in self._tools.values():
            tool.needs_write_scope = True

    def entries(self, kind: str, ctx: Context) -> Iterable[Entry]:
        return self._tools.values() if self._is_allowed(ctx) else ()

    def get(self, kind: str, key: str, ctx: Context) -> Entry | None:
        return self._tools[key] if key in self._tools and self._is_allowed(ctx) else None

    def count(self, ctx: Context, enough: int) -> int:
        return len(self._tools)

    def __str__(self) -> str:
        return self._label

    def _is_allowed(self, ctx: Context) -> bool:
        return not ctx.is_remote or bool(self._allow(ctx))


class CommandTools(PrivilegedTools):
    """A tool for each command. With `thread` each runs on a thread; `concurrent` lets them overlap.

    `exclude` holds the patterns that chose them. Nothing is served until each has matched, which
    it may do only in a list that is read after the start.
    """

    def __init__(
        self,
        commands: Iterable[CliCommand],
        allow: Callable[[Context], Any],
        thread: bool,
        concurrent: bool = False,
        exclude: Iterable[str] = (),
    ) -> None:
        self._exclude = Patterns.of(exclude, "exclude")
        tools = [_CommandTool(command, thread, concurrent) for command in commands]
        super().__init__("the commands", tools, allow)

    def _is_allowed(self, ctx: Context) -> bool:
        self._exclude.require_matched()
        return super()._is_allowed(ctx)


class _CommandTool(Tool):
    """The tool for one command. What the command prints is its result."""

    # A command is no request, and holds its own transactions.
    in_frameworks = False
    runs_to_its_end = True
    default_result_bytes = MODEL_RESULT_BYTES

    def __init__(self, command: CliCommand, thread: bool, concurrent: bool) -> None:
        options = {option.name: option for level in command.levels for option in level.options}
        properties = {name: each.schema for name, each in options.items() if not each.writes_a_file}
        required = [name for name, option in options.items() if option.required]
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        super().__init__(
            partial(_run, command),
            name=command.tool_name,
            description=command.description.strip() or f"Run the {command.name} command.",
            input_schema={**schema, "required": required} if required else schema,
            annotations={"readOnlyHint": False},
            capture_output=True,
            thread=thread,
        )
        self.takes_turns = not concurrent

    def _run_capturing(self, invocation: Invocation) -> Any:
        """Accept a single value where a list is declared."""
        fields = self.input_schema["properties"]
        for name, value in invocation.arguments.items():
            # A list may also come as its JSON text.
            is_list = isinstance(value, list) or (isinstance(value, str) and value[:1] == "[")
            if fields.get(name, {}).get("type") == "array" and value is not None and not is_list:
                invocation.arguments = {**invocation.arguments, name: [value]}
        return super()._run_capturing(invocation)


def _run(command: CliCommand, /, **arguments: Any) -> ToolResult:
    """Run a command. Raises ToolError if it exits with a failure, prompts, or is stopped."""
    argv = argv_for(command.levels, arguments)
    refuse_prompts()
    prompts: list[str] = []
    try:
        with setting(_prompts, prompts), checking_effects(partial(refuse_chosen_file, arguments)):
            command.run(argv)
    except Stopped as stopped:
        raise ToolError(str(stopped)) from None
    except SystemExit as error:
        if error.code not in (None, 0):
            message = error.code if isinstance(error.code, str) else f"Exit status {error.code}."
            raise ToolError(_PROMPTED if prompts else message) from None
    except Exception:
        if prompts:
            raise ToolError(_PROMPTED) from None
        raise
    # `capture_output` adds what the command printed.
    return ToolResult()


def refuse_prompts() -> None:
    """Have reading stdin or a password fail inside a command. Call it before importing one."""
    if not isinstance(sys.stdin, _GuardedStdin):
        sys.stdin = _GuardedStdin(sys.stdin)
        real_getpass = getpass.getpass

        def getpass_outside_commands(*arguments: Any, **options: Any) -> str:
            return real_getpass(*arguments, **options) if _prompts.get() is None else input()

        getpass.getpass = getpass_outside_commands


class _GuardedStdin:
    """Wraps stdin, which under `--http` may be the operator's terminal, so no command reads it.

    `empty` is what the stream gives for a read of nothing.
    """

    def __init__(self, stream: Any, empty: str | bytes = "") -> None:
        self._stream = stream
        self._empty = empty

    def __getattr__(self, name: str) -> Any:
        prompts = _prompts.get()
        if prompts is None or name in ("encoding", "errors", "closed"):
            return getattr(self._stream, name)
        if name == "isatty":
            return lambda: False
        if name == "buffer":
            return _GuardedStdin(self._stream, b"")
        if not name.startswith(("read", "__iter")) or name == "readable":
            # Without a descriptor, `input` calls `readline`.
            raise AttributeError(name)

        def refuse(size: int | None = None) -> str | bytes:
            # click reads nothing from a stream to learn whether it is binary.
            if size == 0:
                return self._empty
            prompts.append(name)
            raise EOFError(_PROMPTED)

        return refuse

    def __iter__(self) -> Any:
        return self.__getattr__("__iter__")()
