"""Reads click's commands and groups, without importing click."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.expose.commands.command import Command, Level, Option, counted, list_of, schema_of
from mcpgreen.expose.commands.outputs import is_named_as_an_output, is_writing_mode
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.diagnostics import report

_TYPES = {"IntParamType": "integer", "FloatParamType": "number", "BoolParamType": "boolean"}


def is_click(program: Any) -> bool:
    """Whether `program` is a click command or group."""
    return isinstance(program, getattr(sys.modules.get("click"), "Command", ()))


def commands_of_click(program: Any, name: str) -> list[Command]:
    """Read a command, or each command of a group."""
    click: Any = sys.modules["click"]

    def run(argv: list[str]) -> None:
        # Not `main`, which cannot tell an exit status from what a command returns.
        try:
            with program.make_context(name, argv) as context:
                program.invoke(context)
        except click.exceptions.Exit as ending:
            raise SystemExit(ending.exit_code) from None
        except click.ClickException as error:
            raise ToolError(error.format_message()) from None
        except click.Abort:
            raise ToolError("Aborted.") from None

    return [
        Command("_".join(words) or name, inspect.cleandoc(help).partition("\f")[0], levels, run)
        for words, levels, help in _leaves(program, click.Context(program), None)
    ]


def _leaves(
    command: Any, context: Any, word: str | None
) -> Iterator[tuple[list[str], list[Level], str]]:
    options = [_option(each) for each in command.params if _is_an_argument(each)]
    is_group = hasattr(command, "list_commands")
    # click takes an option's next words as its values whatever they are, but not a group's.
    level = Level(word, options, "-" if is_group else "")
    if not is_group:
        yield [], [level], str(command.help or command.short_help or "")
    elif command.chain or any(not each.flag and not each.required for each in options):
        report(f"Skipped the group {command.name}: a value could be read as one of its commands.")
    else:
        for name in command.list_commands(context):
            inner = command.get_command(context, name)
            if inner is not None and not inner.hidden:
                for words, levels, help in _leaves(inner, context, name):
                    yield [name, *words], [level, *levels], help


def _is_an_argument(parameter: Any) -> bool:
    # `--version` gives no value. Nor does `--yes`, without which the command would prompt.
    is_wanted = parameter.expose_value or getattr(parameter, "prompt", None)
    return bool(is_wanted) and not getattr(parameter, "hidden", False)


def _option(parameter: Any) -> Option:
    is_option, name = parameter.param_type_name == "option", parameter.name
    flag, words = max(parameter.opts, key=len) if is_option else "", getattr(parameter, "help", "")
    if getattr(parameter, "count", False):
        return counted(name, flag, words)
    if getattr(parameter, "is_flag", False):
        if not parameter.is_bool_flag:
            # Several such flags may share a name, so each goes by its own.
            own = flag.lstrip("-").replace("-", "_")
            return Option(own, schema_of("boolean", words, None), False, flag, {True: flag})
        switches = dict(zip([False], parameter.secondary_opts))
        switches[bool(switches) or parameter.flag_value is not False] = flag
        schema = schema_of("boolean", words, parameter.default)
        return Option(name, schema, False, flag, switches, default=parameter.default)
    schema = _value(parameter.type, words, parameter.default)
    if parameter.nargs != 1:
        schema = list_of(schema, parameter.nargs if parameter.nargs > 0 else None)
    schema = list_of(schema) if parameter.multiple else schema
    required = parameter.required and not parameter.envvar
    # An option that may stand with no value takes none that looks like an option.
    may_stand_alone = bool(vars(parameter).get("_flag_needs_value"))
    return Option(
        name,
        schema,
        required,
        flag,
        is_repeated=parameter.multiple,
        refuses_dashes=may_stand_alone,
        writes_a_file=_writes_a_file(parameter, words or ""),
        # From click 8.3, that there is none is said by a member of an enum.
        default=None if type(parameter.default).__name__ == "Sentinel" else parameter.default,
    )


def _writes_a_file(parameter: Any, help: str) -> bool:
    click: Any = sys.modules["click"]
    kind = parameter.type
    if isinstance(kind, click.File):
        return is_writing_mode(kind.mode)
    if isinstance(kind, click.Path):
        return bool(kind.writable) or is_named_as_an_output(parameter.name, help, is_path=True)
    return kind is click.STRING and is_named_as_an_output(parameter.name, help, is_path=False)


def _value(kind: Any, words: str | None, default: Any) -> Json:
    bases = [base.__name__ for base in type(kind).__mro__]
    name = next((_TYPES[base] for base in bases if base in _TYPES), "string")
    choices = [getattr(each, "name", each) for each in getattr(kind, "choices", ())]
    if formats := getattr(kind, "formats", None):
        words = f"{words or ''} As {' or '.join(formats)}."
    schema = schema_of(name, words, default, choices or None)
    if "Tuple" in bases:
        schema["type"] = ["string", "number"]
    for bound, keyword in (("min", "minimum"), ("max", "maximum")):
        if type(getattr(kind, bound, None)) in (int, float) and not kind.clamp:
            schema[keyword] = getattr(kind, bound)
    return schema
