"""Reads click's commands and groups, without importing click."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from typing import Any

from mcpgreen.errors import ToolError
from mcpgreen.expose.commands.command import CliCommand
from mcpgreen.expose.commands.options import (
    Level,
    Option,
    counted_option,
    is_named_as_an_output,
    is_writing_mode,
    list_of,
    schema_of,
)
from mcpgreen.protocol.codec import Json
from mcpgreen.runtime.diagnostics import report

_TYPES = {"IntParamType": "integer", "FloatParamType": "number", "BoolParamType": "boolean"}


def is_click(program: Any) -> bool:
    """Whether `program` is a click command or group."""
    return isinstance(program, getattr(sys.modules.get("click"), "Command", ()))


def commands_of_click(program: Any, name: str) -> list[CliCommand]:
    """Read a command, or each command of a group."""
    click: Any = sys.modules["click"]
    root_context = click.Context(program)

    def run(argv: list[str]) -> None:
        # Not `main`, which cannot tell an exit status from what a command returns.
        try:
            with program.make_context(name, argv, obj=_flask_script_info(program)) as context:
                program.invoke(context)
        except click.exceptions.Exit as error:
            raise SystemExit(error.exit_code) from None
        except click.ClickException as error:
            raise ToolError(error.format_message()) from None
        except click.Abort:
            raise ToolError("Aborted.") from None

    def commands_under(command: Any, word: str | None, above: list[Level]) -> Iterator[CliCommand]:
        options = [_option(each) for each in command.params if _is_an_argument(each)]
        is_group = hasattr(command, "list_commands")
        # click takes an option's next words as its values whatever they are, but not a group's.
        levels = [*above, Level(word, options, reserved="-" if is_group else "")]
        if not is_group:
            full_name = "_".join(level.word for level in levels if level.word) or name
            help = inspect.cleandoc(str(command.help or command.short_help or ""))
            # click shows nothing of a help text past a form feed.
            yield CliCommand(full_name, help.partition("\f")[0], levels, run)
        elif command.chain or any(not each.flag and not each.required for each in options):
            report(
                f"Skipped the group {command.name}: a value could be read as one of its commands."
            )
        else:
            for inner_word in command.list_commands(root_context):
                inner = command.get_command(root_context, inner_word)
                if inner is not None and not inner.hidden:
                    yield from commands_under(inner, inner_word, levels)

    return list(commands_under(program, None, []))


def _flask_script_info(program: Any) -> Any:
    """Return what tells an app's own commands of the app, which Flask before 2.2 would look for."""
    flask: Any = sys.modules.get("flask")
    if flask is None or not (isinstance(program, flask.cli.AppGroup) and flask.has_app_context()):
        return None
    # `current_app` is a proxy, and this is the app itself.
    app = flask.current_app.app_context().app
    return flask.cli.ScriptInfo(create_app=lambda: app, set_debug_flag=False)


def _is_an_argument(parameter: Any) -> bool:
    # `--version` gives no value. Nor does `--yes`, without which the command would prompt.
    is_wanted = parameter.expose_value or getattr(parameter, "prompt", None)
    return bool(is_wanted) and not getattr(parameter, "hidden", False)


def _option(parameter: Any) -> Option:
    flag = max(parameter.opts, key=len) if parameter.param_type_name == "option" else ""
    help = getattr(parameter, "help", None) or ""
    if getattr(parameter, "count", False):
        return counted_option(parameter.name, flag, help)
    if getattr(parameter, "is_flag", False):
        return _switch(parameter, flag, help)
    schema = _value_schema(parameter.type, help, parameter.default)
    if parameter.nargs != 1:
        schema = list_of(schema, parameter.nargs if parameter.nargs > 0 else None)
    return Option(
        parameter.name,
        list_of(schema) if parameter.multiple else schema,
        required=parameter.required and not parameter.envvar,
        flag=flag,
        is_repeated=parameter.multiple,
        # An option that may stand with no value takes none that looks like an option.
        refuses_dashes=bool(vars(parameter).get("_flag_needs_value")),
        writes_a_file=_writes_a_file(parameter, help),
        # From click 8.3, that there is none is said by a member of an enum.
        default=None if type(parameter.default).__name__ == "Sentinel" else parameter.default,
    )


def _switch(parameter: Any, flag: str, help: str) -> Option:
    """Describe a flag that takes no value."""
    if not parameter.is_bool_flag:
        # Several such flags may share a name, so each goes by its own.
        name = flag.lstrip("-").replace("-", "_")
        return Option(name, schema_of("boolean", help, None), flag=flag, switches={True: flag})
    if parameter.secondary_opts:
        switches = {False: parameter.secondary_opts[0], True: flag}
    else:
        switches = {parameter.flag_value is not False: flag}
    schema = schema_of("boolean", help, parameter.default)
    return Option(parameter.name, schema, flag=flag, switches=switches, default=parameter.default)


def _writes_a_file(parameter: Any, help: str) -> bool:
    click: Any = sys.modules["click"]
    kind = parameter.type
    if isinstance(kind, click.File):
        return is_writing_mode(kind.mode)
    if isinstance(kind, click.Path):
        return bool(kind.writable) or is_named_as_an_output(parameter.name, help, is_path=True)
    return kind is click.STRING and is_named_as_an_output(parameter.name, help, is_path=False)


def _value_schema(kind: Any, help: str, default: Any) -> Json:
    """Describe one value of a click type."""
    bases = [base.__name__ for base in type(kind).__mro__]
    json_type = next((_TYPES[base] for base in bases if base in _TYPES), "string")
    choices = [getattr(each, "name", each) for each in getattr(kind, "choices", ())]
    if getattr(kind, "formats", None):
        help = f"{help} As {' or '.join(kind.formats)}."
    schema = schema_of(json_type, help, default, choices or None)
    if "Tuple" in bases:
        schema["type"] = ["string", "number"]
    for bound, keyword in (("min", "minimum"), ("max", "maximum")):
        if type(getattr(kind, bound, None)) in (int, float) and not kind.clamp:
            schema[keyword] = getattr(kind, bound)
    return schema
