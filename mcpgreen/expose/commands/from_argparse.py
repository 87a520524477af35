"""Reads argparse's parsers, and runs the programs that they belong to.

A `main` makes its own parser, which reads `sys.argv`. So argparse's parsing methods are wrapped:
to list the program they stop it and hand over the parser, and for a call they read the call's argv.
"""

from __future__ import annotations

import argparse
import contextlib
import inspect
import re
import sys
import traceback
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from functools import cache, partial, wraps
from pathlib import PurePath
from typing import Any, Callable, NamedTuple

from mcpgreen.errors import ConfigError
from mcpgreen.expose.commands.command import CliCommand, servable
from mcpgreen.expose.commands.discovery import PARSING_METHODS, is_seen_to_use_argparse
from mcpgreen.expose.commands.effects import Effect, Stopped, checking_effects
from mcpgreen.expose.commands.options import (
    Level,
    Option,
    counted_option,
    is_named_as_an_output,
    is_writing_mode,
    list_of,
    schema_of,
)
from mcpgreen.runtime.diagnostics import report
from mcpgreen.runtime.scope import setting
from mcpgreen.schema.hints import read_signature

_TYPES: dict[Any, str] = {int: "integer", float: "number"}
# The defaults under which programs keep the function that runs a command.
_HANDLERS = ("func", "handler", "function", "run", "callback")
# A module with such a name says nothing of which program it is.
_GENERIC_MODULE_NAMES = ("__main__", "main", "cli", "cmdline", "tool")
_WHAT_TO_NAME = "Name its parser, or the function that returns the parser."
# What these do as a program starts, such as caching bytecode, is not the program's work.
_IGNORED_MODULES = ("importlib", "logging", "platform", "tempfile")


class _Probe:
    """A run of a `main` that ends where it would parse, or at its first effect before that.

    Both are noted here, since a bare `except` in the program may swallow what stops it.
    """

    parser: argparse.ArgumentParser | None = None
    effect: Effect | None = None

    def refuse(self, effect: Effect) -> None:
        """Stop the program short of an effect, unless one of `_IGNORED_MODULES` causes it."""
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            if frame.f_code is _run_main.__code__:
                break
            if frame.f_globals.get("__name__", "").partition(".")[0] in _IGNORED_MODULES:
                return
        if self.parser is None:
            self.effect = self.effect or effect
        raise Stopped


class _Leaf(NamedTuple):
    """A parser with no subcommands. Each list runs from the outermost parser down to it."""

    levels: list[Level]
    parsers: list[argparse.ArgumentParser]

    @property
    def words(self) -> list[str]:
        """The subcommands that lead to it."""
        return [level.word for level in self.levels if level.word is not None]

    def as_command(self, name: str, run: Callable[[list[str]], Any]) -> CliCommand:
        """Return its command, which has the description of the innermost parser that has one."""
        descriptions = [str(each.description) for each in self.parsers if each.description]
        return CliCommand(name, descriptions[-1] if descriptions else "", self.levels, run)


# What a program's parser is to read in place of sys.argv, or the _Probe that stops it there.
_argv: ContextVar[list[str] | _Probe | None] = ContextVar("mcpgreen.argv", default=None)


def name_of_module(module: str) -> str:
    """Name a program after its module, or its package if that is `shop.cli` or the like."""
    parts = [part for part in module.split(".") if part not in _GENERIC_MODULE_NAMES]
    return parts[-1] if parts else module


def has_own_name(parser: argparse.ArgumentParser) -> bool:
    """Whether a parser was given a name. Otherwise it has that of the program that serves it."""
    return parser.prog != argparse.ArgumentParser().prog


def commands_of_program(program: Any, name: str | None, main: Any = None) -> list[CliCommand]:
    """Read a parser, or a function that makes one and parses. `main` runs a parser's program."""
    module = "command"
    if not isinstance(program, argparse.ArgumentParser):
        module = getattr(program, "__module__", module)
        program, main = _find_parser(program)
    if not name and has_own_name(program):
        name = program.prog.split()[-1].removesuffix(".py")
    name = name or name_of_module(module)

    def run(argv: list[str]) -> None:
        if main is not None and not _takes_the_namespace(main):
            returned = _run_main(main, argv)
        else:
            parsed = program.parse_args(argv)
            handlers = [*(getattr(parsed, key, None) for key in _HANDLERS), main]
            returned = next(filter(callable, handlers))(parsed)
        # As a console script does, but a result that is no status is printed.
        if type(returned) is int:
            raise SystemExit(returned)
        if returned is not None:
            print(returned)

    leaves = list(_leaves_of(program))
    for leaf in leaves:
        defaults = [parser.get_default(key) for parser in leaf.parsers for key in _HANDLERS]
        if main is None and not any(map(callable, defaults)):
            raise ConfigError(
                f"Nothing runs the parser of {name}. Give it set_defaults(func=...), or name the "
                "function that calls its parse_args()."
            )
    return [leaf.as_command("_".join(leaf.words) or name, run) for leaf in leaves]


def commands_of_parsers(
    parsers: dict[str, argparse.ArgumentParser],
    run: Callable[[str, list[str]], Any],
    base_parser: argparse.ArgumentParser,
) -> list[CliCommand]:
    """Return the servable commands of several programs, each of which `run(name, argv)` runs.

    The options that `base_parser` has too are left out. Raises ConfigError if no command is left.
    """
    hidden = {action.dest for action in _actions_of(base_parser)}
    return servable(
        leaf.as_command("_".join([name, *leaf.words]), partial(run, name))
        for name, parser in parsers.items()
        for leaf in _leaves_of(parser, hidden)
    )


def _leaves_of(
    parser: argparse.ArgumentParser, hidden: Collection[str] = (), word: str | None = None
) -> Iterator[_Leaf]:
    """Give a _Leaf for each of a parser's commands. `hidden` names the dests to leave out.

    `word` is the subcommand that leads to `parser`, if it is not the outermost.
    """
    actions = [each for each in _actions_of(parser) if each.dest not in hidden]
    subparsers: Any = next((each for each in actions if each.nargs == argparse.PARSER), None)
    options = _options([each for each in actions if each is not subparsers])
    # A word that starts with one of these names a file of arguments, anywhere in the line.
    file_prefixes = parser.fromfile_prefix_chars or ""
    # argparse reads -1 as a value, unless one of the parser's flags looks like a number.
    has_numeric_flag = any(flag[1:2].isdigit() for each in actions for flag in each.option_strings)
    level = Level(
        word,
        options,
        reserved=parser.prefix_chars + file_prefixes,
        takes_negative_numbers=not has_numeric_flag,
        joins_short_flags=True,
    )
    if subparsers is None:
        yield _Leaf([level], [parser])
        return
    # What takes any number of words would swallow the one that chooses the command.
    greedy = {each.dest for each in actions if each.nargs in ("*", "+", argparse.REMAINDER)}
    if any(not each.flag and (each.name in greedy or not each.required) for each in options):
        report(f"Skipped {parser.prog}: its commands come after an argument that may be absent.")
        return
    level = level._replace(options=[each for each in options if each.name not in greedy])
    summaries = {each.dest: each.help for each in getattr(subparsers, "_choices_actions", ())}
    # An alias has the same parser, and comes after the name.
    names = {inner: name for name, inner in reversed(subparsers.choices.items())}
    for inner, name in names.items():
        inner.description = inner.description or summaries.get(name)
        for leaf in _leaves_of(inner, hidden, name):
            below = [each._replace(reserved=each.reserved + file_prefixes) for each in leaf.levels]
            yield _Leaf([level, *below], [parser, *leaf.parsers])


def _actions_of(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    # argparse has no public way to list them.
    return list(vars(parser)["_actions"])


def _options(actions: list[argparse.Action]) -> list[Option]:
    options: dict[str, Option] = {}
    for action in actions:
        kinds = {base.__name__ for base in type(action).__mro__}
        is_hidden = action.help == argparse.SUPPRESS and action.option_strings
        if is_hidden or kinds & {"_HelpAction", "_VersionAction"}:
            continue
        option = _switch(action, kinds) if action.nargs == 0 else _option_with_value(action, kinds)
        earlier = options.setdefault(action.dest, option)
        if earlier is not option and earlier.switches is not None and option.switches is not None:
            # As `--fast` and `--slow` do, several flags give one dest its values.
            switches = {**option.switches, **earlier.switches}
            are_choices = "enum" in earlier.schema and "enum" in option.schema
            schema = {**earlier.schema, "enum": list(switches)} if are_choices else earlier.schema
            options[action.dest] = earlier._replace(switches=switches, schema=schema)
    return list(options.values())


def _help(action: argparse.Action) -> str:
    # A default may come from the environment.
    return re.sub(r"%\(\w+\)[srd]", "...", str(action.help or "")).replace("%%", "%")


def _switch(action: argparse.Action, kinds: set[str]) -> Option:
    """Describe a flag that takes no value. `kinds` names the action's classes."""
    flag = max(action.option_strings, key=len)
    help = _help(action)
    if "_CountAction" in kinds:
        return counted_option(action.dest, flag, help)
    if "BooleanOptionalAction" in kinds:
        switches: dict[Any, str] = {not f.startswith("--no-"): f for f in action.option_strings}
    else:
        switches = {action.const if type(action.const) in (bool, str) else True: flag}
    if type(action.const) is str:
        schema = schema_of("string", help, action.default, switches)
    else:
        # The help of `--no-input` is about the opposite of its dest.
        help = f"If false: {help}" if list(switches) == [False] and help else help
        schema = schema_of("boolean", help, action.default)
    return Option(action.dest, schema, action.required, flag, switches, default=action.default)


def _option_with_value(action: argparse.Action, kinds: set[str]) -> Option:
    """Describe an argument that takes values. `kinds` names the action's classes."""
    kind = _TYPES[action.type] if action.type in (int, float) else "string"
    choices = action.choices if action.type in (None, str, int) else None
    if not isinstance(choices, Collection) or len(choices) > 100:
        choices = None
    schema = schema_of(kind, _help(action), action.default, choices)
    if action.nargs not in (None, "?"):
        schema = list_of(schema, action.nargs if type(action.nargs) is int else None)
    is_repeated = "_AppendAction" in kinds and not ("_ExtendAction" in kinds and action.nargs)
    flag = max(action.option_strings, key=len, default="")
    return Option(
        action.dest,
        list_of(schema) if is_repeated and flag else schema,
        required=action.required if flag else action.nargs not in ("?", "*", argparse.REMAINDER),
        flag=flag,
        is_repeated=is_repeated,
        refuses_dashes=action.nargs == argparse.REMAINDER,
        writes_a_file=_writes_a_file(action),
        default=None if action.default == argparse.SUPPRESS else action.default,
        takes_no_values=bool(flag) and action.nargs == "*" and "_AppendAction" not in kinds,
    )


def _writes_a_file(action: argparse.Action) -> bool:
    if isinstance(action.type, argparse.FileType):
        return is_writing_mode(vars(action.type)["_mode"])
    if action.choices is not None or action.type in (int, float):
        return False
    is_path = isinstance(action.type, type) and issubclass(action.type, PurePath)
    return is_named_as_an_output(action.dest, _help(action), is_path)


def _find_parser(main: Any) -> tuple[argparse.ArgumentParser, Any]:
    """Call `main` as far as its parsing. Returns the parser, and what runs the program."""
    if not callable(main) or _takes_the_namespace(main) or not is_seen_to_use_argparse(main):
        raise ConfigError(
            "Expected a click command, an argparse parser, or a function that is seen to use one."
        )
    probe = _Probe()
    returned = None
    with contextlib.suppress(Stopped, SystemExit), checking_effects(probe.refuse):
        returned = _run_main(main, probe)
    if probe.effect is not None:
        raise ConfigError(
            f"The program {probe.effect.description} before it reads its arguments, so listing it "
            f"would do that too. {_WHAT_TO_NAME}"
        )
    if probe.parser is not None:
        return probe.parser, main
    if isinstance(returned, argparse.ArgumentParser):
        return returned, getattr(inspect.getmodule(main), "main", None)
    raise ConfigError(
        f"Given no arguments, the program ends before it parses them. {_WHAT_TO_NAME}"
    )


def _takes_the_namespace(main: Any) -> bool:
    """Whether `main` wants the parsed arguments, and so does no parsing itself."""
    first = next(iter(read_signature(main).parameters.values()), None)
    return first is not None and first.default is first.empty and first.name != "argv"


def _run_main(main: Callable[..., Any], argv: list[str] | _Probe) -> Any:
    """Call a `main`, whose parser then reads `argv` and not the process's own."""
    _intercept_parsing()
    with setting(_argv, argv):
        if "argv" in read_signature(main).parameters:
            return main([] if isinstance(argv, _Probe) else argv)
        return main()


@cache
def _intercept_parsing() -> None:
    """Have argparse heed `_argv`. Calls overlap, so `sys.argv` cannot be set for one of them."""
    for name in PARSING_METHODS:
        setattr(argparse.ArgumentParser, name, _intercepted(getattr(argparse.ArgumentParser, name)))


def _intercepted(parse: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(parse)
    def parse_given_argv(
        parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None
    ) -> Any:
        argv = _argv.get()
        if argv is None or not (args is None or list(args) in (sys.argv[1:], [])):
            return parse(parser, args, namespace)
        # A parser with no --help is only looking ahead, as for --config, so it is not the one.
        if isinstance(argv, _Probe):
            if parser.add_help or "known" not in parse.__name__:
                argv.parser = argv.parser or parser
                raise Stopped
            argv = []
        # The parser of a subcommand comes here too, with what is left for it.
        with setting(_argv, None):
            return parse(parser, argv, namespace)

    return parse_given_argv
