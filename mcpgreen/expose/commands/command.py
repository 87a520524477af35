"""Makes a tool of a command: describes its options, writes its argv, and runs it."""

from __future__ import annotations

import getpass
import re
import sys
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, Callable, NamedTuple

from mcpgreen.errors import ConfigError, ToolError
from mcpgreen.expose.commands.effects import Stopped, checking_effects
from mcpgreen.expose.commands.outputs import refuse_chosen_file
from mcpgreen.protocol.codec import Json
from mcpgreen.protocol.results import ToolResult
from mcpgreen.runtime.diagnostics import report
from mcpgreen.server.context import Context
from mcpgreen.server.features.sources import RESULT_FOR_A_MODEL, Entry, Invocation, Source
from mcpgreen.server.features.tools import Tool
from mcpgreen.server.patterns import Patterns

_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")
_MOST_COUNTED = 10
_PROMPTED = "The command asks for input, which a tool cannot give. Give it as an argument."
_HAS_A_DEFAULT = "the command would take an empty list for its default. Give at least one value."
# Inside a command, the prompts that it has made.
_prompts: ContextVar[list[str] | None] = ContextVar("mcpgreen.prompts", default=None)


class Option(NamedTuple):
    """One argument of a command. A positional one has no `flag`."""

    name: str
    schema: Json
    required: bool = False
    flag: str = ""
    # For a switch: the flag that gives each value. A value with none is the default.
    switches: dict[Any, str] | None = None
    is_counted: bool = False
    # Whether the flag is written again for each item of a list.
    is_repeated: bool = False
    # Whether to refuse a value that starts with a dash, even where the level allows those.
    refuses_dashes: bool = False
    # Whether it names a file to write, which a caller must not choose.
    writes_a_file: bool = False
    # What the program gets if it is left out.
    default: Any = None
    # Whether the flag alone gives an empty list.
    takes_no_values: bool = False


class Level(NamedTuple):
    """The options of a command, or of a group above it, and the word that chooses it."""

    word: str | None
    options: list[Option]
    # The characters that a value must not start with, if it is a word of its own in argv.
    reserved: str = "-"
    takes_negative_numbers: bool = False
    # Whether `-n=5` gives 5, as in argparse. In click it gives "=5".
    joins_short_flags: bool = False


class Command(NamedTuple):
    """`run(argv)` runs it. The last of its levels is the command's own."""

    name: str
    description: str
    levels: list[Level]
    run: Callable[[list[str]], Any]

    @property
    def tool_name(self) -> str:
        """Its name, with `_` for what a tool's name cannot hold."""
        return re.sub(r"[^A-Za-z0-9_.-]+", "_", self.name)

    @property
    def as_typed(self) -> str:
        """Its name, with spaces before its subcommands."""
        words = [level.word for level in self.levels if level.word is not None]
        before = self.name.removesuffix("_".join(words))
        return " ".join([before.removesuffix("_"), *words]).strip() if words else self.name


def servable(commands: Iterable[Command]) -> list[Command]:
    """Return the commands that can be tools, and say what is left out. Raises ConfigError."""
    served = []
    for command in commands:
        options = [option for level in command.levels for option in level.options]
        outputs = [option for option in options if option.writes_a_file]
        names = ", ".join(option.name for option in outputs)
        if any(option.required for option in outputs):
            report(f"Skipped {command.as_typed}: it needs {names}, which names a file to write.")
            continue
        if outputs:
            report(f"Skipped the option {names} of {command.as_typed}: it names a file to write.")
        served.append(command)
    if not served:
        raise ConfigError("No command is left to serve.")
    _report_clashes(served)
    return served


def _report_clashes(commands: Iterable[Command]) -> None:
    """Warn of two commands that would be tools of one name. The later one is served."""
    seen: dict[str, str] = {}
    for command in commands:
        earlier = seen.get(command.tool_name, command.as_typed)
        seen[command.tool_name] = command.as_typed
        if earlier != command.as_typed:
            report(
                f"The command {earlier!r} is not served, because {command.as_typed!r} is the tool "
                f"{command.tool_name} too. Rename one, or leave it out."
            )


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


class Commands(PrivilegedTools):
    """A tool for each command. With `thread`, each runs on a thread.

    `exclude` holds the patterns that chose them, which may have yet to be checked.
    """

    def __init__(
        self,
        commands: Iterable[Command],
        allow: Callable[[Context], Any],
        thread: bool,
        concurrent: bool = False,
        exclude: Iterable[str] = (),
    ) -> None:
        self._exclude = Patterns.of(exclude, "exclude")
        tools = [_tool(each, thread) for each in commands]
        for tool in tools:
            tool.takes_turns = not concurrent
        super().__init__("the commands", tools, allow)

    def _is_allowed(self, ctx: Context) -> bool:
        self._exclude.require_matched()
        return super()._is_allowed(ctx)


def schema_of(kind: str, help: str | None, default: Any, choices: Any = None) -> Json:
    """Describe one value. Only a default that could hardly be a secret is shown."""
    schema: Json = {"type": kind}
    if choices is not None:
        schema["enum"] = [each if kind != "string" else str(each) for each in choices]
    if help:
        schema["description"] = " ".join(help.split())
    if type(default) is bool or (type(default) in (str, int) and default in schema.get("enum", ())):
        schema["default"] = default
    return schema


def counted(name: str, flag: str, help: str | None) -> Option:
    """Describe a flag that is given a number of times, as `-vv` is."""
    schema = {**schema_of("integer", help, None), "minimum": 0, "maximum": _MOST_COUNTED}
    return Option(name, schema, False, flag, is_counted=True)


def list_of(item: Json, length: int | None = None) -> Json:
    """Describe several such values."""
    rest = {key: value for key, value in item.items() if key not in ("description", "default")}
    schema: Json = {"type": "array", "items": rest}
    if length is not None:
        schema.update(minItems=length, maxItems=length)
    return {**schema, "description": item["description"]} if "description" in item else schema


def _tool(command: Command, thread: bool) -> Tool:
    options = {option.name: option for level in command.levels for option in level.options}
    properties = {name: each.schema for name, each in options.items() if not each.writes_a_file}
    schema: Json = {"type": "object", "properties": properties, "additionalProperties": False}
    if required := [name for name, option in options.items() if option.required]:
        schema["required"] = required

    def run(**arguments: Any) -> ToolResult:
        _run(command, arguments)
        # `capture_output` adds what the command printed.
        return ToolResult()

    return _CommandTool(
        run,
        name=command.tool_name,
        description=command.description.strip() or f"Run the {command.name} command.",
        input_schema=schema,
        annotations={"readOnlyHint": False},
        capture_output=True,
        thread=thread,
    )


class _CommandTool(Tool):
    # A command is no request, and holds its own transactions.
    in_frameworks = False
    runs_to_its_end = True
    usual_result_bytes = RESULT_FOR_A_MODEL

    def _run_capturing(self, invocation: Invocation) -> Any:
        """Accept a single value where a list is declared."""
        fields = self.input_schema["properties"]
        for name, value in invocation.arguments.items():
            is_list = isinstance(value, list) or (isinstance(value, str) and value[:1] == "[")
            is_one = value is not None and not is_list
            if is_one and fields.get(name, {}).get("type") == "array":
                invocation.arguments = {**invocation.arguments, name: [value]}
        return super()._run_capturing(invocation)


def _argv(levels: Sequence[Level], given: Json) -> list[str]:
    argv: list[str] = []
    # Where a group and its command have an option of one name, it is the command's.
    owners = {option.name: option for level in levels for option in level.options}
    for level in levels:
        argv += [] if level.word is None else [level.word]
        values, left_out = [], None
        # After "--" nothing is an option. But a group's parser would not look further, and an
        # argument that takes all the rest would get the "--" too.
        takes_the_rest = any(each.refuses_dashes and not each.flag for each in level.options)
        ends_options = level is levels[-1] and not takes_the_rest
        for option in level.options:
            value = given.get(option.name) if owners[option.name] is option else None
            if value == [] and option.takes_no_values:
                argv.append(option.flag)
            elif value == [] and option.default:
                raise ToolError(f"Invalid argument '{option.name}': {_HAS_A_DEFAULT}")
            elif value is None or value == []:
                left_out = left_out if option.flag else option.name
            elif option.flag:
                argv += _words(option, value, level)
            elif left_out is not None:
                raise ToolError(f"Missing argument '{left_out}': '{option.name}' follows it.")
            else:
                reserved = level.reserved.replace("-", "") if ends_options else level.reserved
                values += _alone(option, value, level._replace(reserved=reserved))
        argv += ["--"] * (bool(values) and ends_options) + values
    return argv


def _words(option: Option, value: Any, level: Level) -> list[str]:
    if option.switches is not None:
        if value in option.switches:
            return [option.switches[value]]
        if type(option.default) is bool and option.default != value:
            raise ToolError(f"Invalid argument '{option.name}': the command has no flag for that.")
        return []
    if option.is_counted:
        return [option.flag] * int(value)
    words = []
    for item in value if option.is_repeated else [value]:
        if isinstance(item, list):
            words += [option.flag, *_alone(option, item, level)]
        elif option.flag.startswith("--") or (level.joins_short_flags and item != ""):
            words.append(f"{option.flag}={item}")
        else:
            words += [option.flag, *_alone(option, item, level)]
    return words


def _alone(option: Option, value: Any, level: Level) -> list[str]:
    """Return values that will be words of their own, none of which may pass for an option."""
    words = [str(item) for item in (value if isinstance(value, list) else [value])]
    for word in words:
        is_number = level.takes_negative_numbers and _NEGATIVE_NUMBER.fullmatch(word)
        reserved = level.reserved + "-" * option.refuses_dashes
        if word == "--" or (word and word[0] in reserved and not is_number):
            raise ToolError(f"Invalid argument '{option.name}': it cannot start with {word[0]!r}.")
    return words


def _run(command: Command, arguments: Json) -> None:
    argv = _argv(command.levels, arguments)
    refuse_prompts()
    prompts: list[str] = []
    token = _prompts.set(prompts)
    try:
        with checking_effects(partial(refuse_chosen_file, arguments)):
            command.run(argv)
    except Stopped as stopped:
        raise ToolError(str(stopped)) from None
    except SystemExit as ending:
        if ending.code not in (None, 0):
            said = ending.code if isinstance(ending.code, str) else f"Exit status {ending.code}."
            raise ToolError(_PROMPTED if prompts else said) from None
    except Exception:
        if prompts:
            raise ToolError(_PROMPTED) from None
        raise
    finally:
        _prompts.reset(token)


def refuse_prompts() -> None:
    """Have reading stdin or a password fail inside a command. Call it before importing one."""
    if not isinstance(sys.stdin, _Input):
        sys.stdin, ask = _Input(sys.stdin), getpass.getpass

        def getpass_outside_commands(*arguments: Any, **options: Any) -> str:
            return ask(*arguments, **options) if _prompts.get() is None else input()

        getpass.getpass = getpass_outside_commands


class _Input:
    """Stands in for stdin, which under `--http` may be the operator's terminal."""

    def __init__(self, stream: Any, nothing: Any = "") -> None:
        self._stream = stream
        self._nothing = nothing

    def __getattr__(self, name: str) -> Any:
        prompts = _prompts.get()
        if prompts is None or name in ("encoding", "errors", "closed"):
            return getattr(self._stream, name)
        if name == "isatty":
            return lambda: False
        if name == "buffer":
            return _Input(self._stream, b"")
        if not name.startswith(("read", "__iter")) or name == "readable":
            # Without a descriptor, `input` calls `readline`.
            raise AttributeError(name)

        def refuse(size: Any = None) -> Any:
            # click reads nothing from a stream to learn whether it is binary.
            if size == 0:
                return self._nothing
            prompts.append(name)
            raise EOFError(_PROMPTED)

        return refuse

    def __iter__(self) -> Any:
        return self.__getattr__("__iter__")()
