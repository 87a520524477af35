"""A command's options, whichever library parses them: their schemas, and the argv for a call.

No value may be read as an option, and none may be dropped. Where a parser would do either, the
value is refused.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from mcpgreen.errors import ToolError
from mcpgreen.protocol.codec import Json

_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")
_MAX_COUNT = 10
_FILE = r"(file|filename|path|dir|directory|folder)s?"
_OUTPUT = r"(out|output|dest|destination|save|write|pid)"
_OUTPUT_NAME = re.compile(rf"\b{_OUTPUT}( to)? ?{_FILE}\b")
_OUTPUT_HELP = re.compile(
    rf"\b(out|output|destination) {_FILE}$|\b{_FILE} to (write|save)\b|\bwhere to (write|save)\b"
    rf"|\b{_FILE} (to|in|into) which\b.{{0,80}}\b(written|saved)\b"
    rf"|^(write|save)s?\b.{{0,80}}\b(to|into) ((a|the|this|given|specified) )*{_FILE}\b"
)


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


def schema_of(kind: str, help: str | None, default: Any, choices: Any = None) -> Json:
    """Describe one value of the JSON type `kind`. A default is shown only if it is no secret."""
    schema: Json = {"type": kind}
    if choices is not None:
        schema["enum"] = [each if kind != "string" else str(each) for each in choices]
    if help:
        schema["description"] = " ".join(help.split())
    if type(default) is bool or (type(default) in (str, int) and default in schema.get("enum", ())):
        schema["default"] = default
    return schema


def counted_option(name: str, flag: str, help: str | None) -> Option:
    """Describe a flag that is given a number of times, as `-vv` is."""
    schema = {**schema_of("integer", help, None), "minimum": 0, "maximum": _MAX_COUNT}
    return Option(name, schema, flag=flag, is_counted=True)


def list_of(item: Json, length: int | None = None) -> Json:
    """Describe a list of values that each fit `item`, whose description becomes the list's."""
    rest = {key: value for key, value in item.items() if key not in ("description", "default")}
    schema: Json = {"type": "array", "items": rest}
    if length is not None:
        schema.update(minItems=length, maxItems=length)
    return {**schema, "description": item["description"]} if "description" in item else schema


def is_writing_mode(mode: str) -> bool:
    """Whether a file that is opened in this mode can be written."""
    return not set(mode).isdisjoint("wax+")


def is_named_as_an_output(name: str, help: str, is_path: bool) -> bool:
    """Whether the name or the help of an option that takes any text says that it writes a file."""
    name, help = name.lower().replace("_", " "), help.lower().rstrip(". ")
    if _OUTPUT_NAME.search(name) or _OUTPUT_HELP.search(help):
        return True
    if name in ("out", "output"):
        return "format" not in help or re.search(rf"\b{_FILE}\b", help) is not None
    return is_path and re.search(rf"\b{_OUTPUT}\b", name) is not None


def argv_for(levels: list[Level], arguments: Json) -> list[str]:
    """Return the command line for a tool's arguments. Raises ToolError."""
    # Of options that share a name, only the last is written: a command's, and not its group's.
    owners = {option.name: option for level in levels for option in level.options}
    argv = []
    for level in levels:
        argv += _level_words(level, arguments, owners, is_last=level is levels[-1])
    return argv


def _level_words(
    level: Level, arguments: Json, owners: dict[str, Option], is_last: bool
) -> list[str]:
    """Write the word that chooses a level, its flags, and then its positional arguments."""
    # After "--" nothing is an option. But a group's parser would not look further, and an
    # argument that takes all the rest would get the "--" too.
    takes_the_rest = any(each.refuses_dashes and not each.flag for each in level.options)
    ends_options = is_last and not takes_the_rest
    reserved = level.reserved.replace("-", "") if ends_options else level.reserved
    words = [] if level.word is None else [level.word]
    positionals = []
    # The last positional argument that was not given.
    missing = None
    for option in level.options:
        value = arguments.get(option.name) if owners[option.name] is option else None
        if value == [] and option.takes_no_values:
            words.append(option.flag)
        elif value == [] and option.default:
            raise ToolError(
                f"Invalid argument '{option.name}': the command would take an empty list for its "
                "default. Give at least one value."
            )
        elif value is None or value == []:
            missing = missing if option.flag else option.name
        elif option.flag:
            words += _flag_words(option, value, level)
        elif missing is not None:
            raise ToolError(f"Missing argument '{missing}': '{option.name}' follows it.")
        else:
            positionals += _value_words(option, value, level._replace(reserved=reserved))
    return [*words, "--", *positionals] if positionals and ends_options else words + positionals


def _flag_words(option: Option, value: Any, level: Level) -> list[str]:
    """Write an option that has a flag, with its values."""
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
        can_join = option.flag.startswith("--") or (level.joins_short_flags and item != "")
        if can_join and not isinstance(item, list):
            words.append(f"{option.flag}={item}")
        else:
            words += [option.flag, *_value_words(option, item, level)]
    return words


def _value_words(option: Option, value: Any, level: Level) -> list[str]:
    """Write values as words of their own. Raises ToolError if one could pass for an option."""
    words = [str(item) for item in (value if isinstance(value, list) else [value])]
    reserved = f"{level.reserved}-" if option.refuses_dashes else level.reserved
    for word in words:
        is_number = level.takes_negative_numbers and _NEGATIVE_NUMBER.fullmatch(word)
        if word == "--" or (word and word[0] in reserved and not is_number):
            raise ToolError(f"Invalid argument '{option.name}': it cannot start with {word[0]!r}.")
    return words
