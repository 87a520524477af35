"""Reads argparse's parsers, and runs the programs that they belong to."""

from __future__ import annotations

import argparse
import contextlib
import inspect
import re
import sys
import traceback
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import PurePath
from typing import Any, Callable, NoReturn

from mcpgreen.errors import ConfigError
from mcpgreen.expose.commands.command import Command, Level, Option, counted, list_of, schema_of
from mcpgreen.expose.commands.discovery import PARSING_METHODS, is_seen_to_use_argparse
from mcpgreen.expose.commands.effects import Effect, Stopped, checking_effects
from mcpgreen.expose.commands.outputs import is_named_as_an_output, is_writing_mode
from mcpgreen.runtime.diagnostics import report
from mcpgreen.schema.hints import read_signature

_TYPES = {int: "integer", float: "number"}
_HANDLERS = ("func", "handler", "function", "run", "callback")
_USUAL_MODULES = ("__main__", "main", "cli", "cmdline", "tool")
_NO_PARSER = "Expected a click command, an argparse parser, or a function that is seen to use one."
_WHAT_TO_NAME = "Name its parser, or the function that returns the parser."
# What these do as a program starts, such as caching bytecode, is not the program's work.
_HARMLESS_MODULES = ("importlib", "logging", "platform", "tempfile")


class _Probe:
    """A run of a `main` that ends where it would parse, or at its first effect before that.

    Both are noted here, since a bare `except` in the program may swallow what stops it.
    """

    parser: Any = None
    effect: Effect | None = None

    def stop_at(self, parser: Any) -> NoReturn:
        self.parser = self.parser or parser
        raise Stopped

    def refuse(self, effect: Effect) -> None:
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            if frame.f_code is _run_main.__code__:
                break
            if frame.f_globals.get("__name__", "").partition(".")[0] in _HARMLESS_MODULES:
                return
        if self.parser is None:
            self.effect = self.effect or effect
        raise Stopped


# What a program's parser is to read in place of sys.argv, or the _Probe that stops it there.
_argv: ContextVar[Any] = ContextVar("mcpgreen.argv", default=None)


def name_of_module(module: str) -> str:
    """Name a program after its module, or its package if that is `shop.cli` or the like."""
    parts = [part for part in module.split(".") if part not in _USUAL_MODULES]
    return parts[-1] if parts else module


def has_own_name(parser: Any) -> bool:
    """Whether a parser was given a name. Otherwise it has that of the program that serves it."""
    return bool(parser.prog != argparse.ArgumentParser().prog)


def commands_of_program(program: Any, name: str | None, main: Any = None) -> list[Command]:
    """Read a parser, or a function that makes one and parses. `main` runs a parser's program."""
    home = "command"
    if not isinstance(program, argparse.ArgumentParser):
        home = name_of_module(getattr(program, "__module__", home))
        program, main = _parser_of(program)
    name = name or (program.prog.split()[-1].removesuffix(".py") if has_own_name(program) else home)

    def run(argv: list[str]) -> None:
        if main is not None and not _takes_the_namespace(main):
            returned = _run_main(main, argv)
        else:
            parsed = program.parse_args(argv)
            handlers = (getattr(parsed, key, None) for key in _HANDLERS)
            returned = next(filter(callable, handlers), main)(parsed)
        # As a console script does, but a result that is no status is printed.
        if type(returned) is int:
            raise SystemExit(returned)
        if returned is not None:
            print(returned)

    commands = []
    for words, levels, parsers in leaves_of(program):
        if main is None and not any(callable(p.get_default(k)) for p in parsers for k in _HANDLERS):
            raise ConfigError(
                f"Nothing runs the parser of {name}. Give it set_defaults(func=...), or name the "
                "function that calls its parse_args()."
            )
        commands.append(Command("_".join(words) or name, description_of(parsers), levels, run))
    return commands


def leaves_of(
    parser: Any, hidden: Collection[str] = (), word: str | None = None
) -> Iterator[tuple[list[str], list[Level], list[Any]]]:
    """Give each command's words, levels and parsers. `hidden` names the dests to leave out."""
    actions = [each for each in _actions_of(parser) if each.dest not in hidden]
    chooser = next((each for each in actions if each.nargs == argparse.PARSER), None)
    options = _options([each for each in actions if each is not chooser])
    reserved = parser.prefix_chars + (parser.fromfile_prefix_chars or "")
    flags = [flag for each in actions for flag in each.option_strings]
    # argparse reads -1 as a value, unless one of the parser's flags looks like a number.
    takes_negative_numbers = not any(flag[1:2].isdigit() for flag in flags)
    level = Level(word, options, reserved, takes_negative_numbers, joins_short_flags=True)
    if chooser is None:
        yield [], [level], [parser]
        return
    # What takes any number of words would swallow the one that chooses the command.
    greedy = {each.dest for each in actions if each.nargs in ("*", "+", argparse.REMAINDER)}
    if any(not each.flag and (each.name in greedy or not each.required) for each in options):
        report(f"Skipped {parser.prog}: its commands come after an argument that may be absent.")
        return
    level = level._replace(options=[each for each in options if each.name not in greedy])
    summaries = {each.dest: each.help for each in getattr(chooser, "_choices_actions", ())}
    # An alias has the same parser, and comes after the name.
    for name, inner in {id(p): (n, p) for n, p in reversed(chooser.choices.items())}.values():
        inner.description = inner.description or summaries.get(name)
        for words, levels, parsers in leaves_of(inner, hidden, name):
            # This parser reads the files that are named anywhere in the line.
            files = parser.fromfile_prefix_chars or ""
            levels = [each._replace(reserved=each.reserved + files) for each in levels]
            yield [name, *words], [level, *levels], [parser, *parsers]


def description_of(parsers: list[Any]) -> str:
    """Return what the innermost parser that says anything says of itself."""
    return str(next((each.description for each in reversed(parsers) if each.description), ""))


def dests_of(parser: Any) -> set[str]:
    """Name all of a parser's arguments."""
    return {action.dest for action in _actions_of(parser)}


def _actions_of(parser: Any) -> list[Any]:
    # argparse has no public way to list them.
    actions: list[Any] = vars(parser)["_actions"]
    return actions


def _options(actions: list[Any]) -> list[Option]:
    options: dict[str, Option] = {}
    for action in actions:
        kinds = {base.__name__ for base in type(action).__mro__}
        is_hidden = action.help == argparse.SUPPRESS and action.option_strings
        if is_hidden or kinds & {"_HelpAction", "_VersionAction"}:
            continue
        option = _switch(action, kinds) if action.nargs == 0 else _valued(action, kinds)
        earlier = options.setdefault(action.dest, option)
        if earlier is not option and earlier.switches is not None and option.switches is not None:
            # As `--fast` and `--slow` do, several flags give one dest its values.
            switches = {**option.switches, **earlier.switches}
            schema = earlier.schema
            if "enum" in schema and "enum" in option.schema:
                schema = {**schema, "enum": list(switches)}
            options[action.dest] = earlier._replace(switches=switches, schema=schema)
    return list(options.values())


def _help(action: Any) -> str:
    # A default may come from the environment.
    return re.sub(r"%\(\w+\)[srd]", "...", str(action.help or "")).replace("%%", "%")


def _switch(action: Any, kinds: set[str]) -> Option:
    flag, words = max(action.option_strings, key=len), _help(action)
    if "_CountAction" in kinds:
        return counted(action.dest, flag, words)
    if "BooleanOptionalAction" in kinds:
        switches: dict[Any, str] = {not f.startswith("--no-"): f for f in action.option_strings}
    else:
        switches = {action.const if type(action.const) in (bool, str) else True: flag}
    if type(action.const) is str:
        schema = schema_of("string", words, action.default, switches)
    else:
        # The help of `--no-input` is about the opposite of its dest.
        words = f"If false: {words}" if list(switches) == [False] and words else words
        schema = schema_of("boolean", words, action.default)
    return Option(action.dest, schema, action.required, flag, switches, default=action.default)


def _valued(action: Any, kinds: set[str]) -> Option:
    kind = next((name for known, name in _TYPES.items() if action.type is known), "string")
    choices = action.choices if action.type in (None, str, int) else None
    if not isinstance(choices, Collection) or len(choices) > 100:
        choices = None
    schema = schema_of(kind, _help(action), action.default, choices)
    if action.nargs not in (None, "?"):
        schema = list_of(schema, action.nargs if type(action.nargs) is int else None)
    is_repeated = "_AppendAction" in kinds and not ("_ExtendAction" in kinds and action.nargs)
    flag = max(action.option_strings, key=len, default="")
    required = action.required if flag else action.nargs not in ("?", "*", argparse.REMAINDER)
    schema = list_of(schema) if is_repeated and flag else schema
    takes_the_rest = action.nargs == argparse.REMAINDER
    return Option(
        action.dest,
        schema,
        required,
        flag,
        is_repeated=is_repeated,
        refuses_dashes=takes_the_rest,
        writes_a_file=_writes_a_file(action),
        default=None if action.default == argparse.SUPPRESS else action.default,
        takes_no_values=bool(flag) and action.nargs == "*" and "_AppendAction" not in kinds,
    )


def _writes_a_file(action: Any) -> bool:
    if isinstance(action.type, argparse.FileType):
        return is_writing_mode(vars(action.type)["_mode"])
    if action.choices is not None or action.type in (int, float):
        return False
    is_path = isinstance(action.type, type) and issubclass(action.type, PurePath)
    return is_named_as_an_output(action.dest, _help(action), is_path)


def _parser_of(main: Any) -> tuple[Any, Any]:
    """Call `main` as far as its parsing. Returns the parser, and what runs the program."""
    if not callable(main) or _takes_the_namespace(main) or not is_seen_to_use_argparse(main):
        raise ConfigError(_NO_PARSER)
    probe, made = _Probe(), None
    with contextlib.suppress(Stopped, SystemExit), checking_effects(probe.refuse):
        made = _run_main(main, probe)
    if probe.effect is not None:
        raise ConfigError(
            f"The program {probe.effect.description} before it reads its arguments, so listing it "
            f"would do that too. {_WHAT_TO_NAME}"
        )
    if probe.parser is not None:
        return probe.parser, main
    if isinstance(made, argparse.ArgumentParser):
        return made, getattr(inspect.getmodule(main), "main", None)
    raise ConfigError(
        f"Given no arguments, the program ends before it parses them. {_WHAT_TO_NAME}"
    )


def _takes_the_namespace(main: Any) -> bool:
    """Whether `main` wants the parsed arguments, and so does no parsing itself."""
    first = next(iter(read_signature(main).parameters.values()), None)
    return first is not None and first.default is first.empty and first.name != "argv"


def _run_main(main: Callable[..., Any], argv: Any) -> Any:
    """Call a `main`, whose parser then reads `argv` and not the process's own."""
    _intercept_parsing()
    token = _argv.set(argv)
    try:
        if "argv" in read_signature(main).parameters:
            return main([] if isinstance(argv, _Probe) else argv)
        return main()
    finally:
        _argv.reset(token)


@cache
def _intercept_parsing() -> None:
    """Calls overlap, so `sys.argv` cannot be set for one of them."""
    for name in PARSING_METHODS:
        setattr(argparse.ArgumentParser, name, _intercepted(getattr(argparse.ArgumentParser, name)))


def _intercepted(parse: Any) -> Any:
    @wraps(parse)
    def parse_ours(parser: Any, args: Any = None, namespace: Any = None) -> Any:
        argv = _argv.get()
        if argv is None or not (args is None or list(args) in (sys.argv[1:], [])):
            return parse(parser, args, namespace)
        # A parser with no --help is only looking ahead, as for --config, so it is not the one.
        if isinstance(argv, _Probe):
            if parser.add_help or "known" not in parse.__name__:
                argv.stop_at(parser)
            argv = []
        # The parser of a subcommand comes here too, with what is left for it.
        token = _argv.set(None)
        try:
            return parse(parser, argv, namespace)
        finally:
            _argv.reset(token)

    return parse_ours
