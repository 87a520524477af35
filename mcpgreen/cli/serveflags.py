"""The flags of `mcpgreen-serve`."""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any

from mcpgreen._version import __version__
from mcpgreen.cli import access, applications
from mcpgreen.cli.usage import first_fault
from mcpgreen.server.settings import Settings

_READERS: dict[str, Any] = {"int": int, "float": float, "str": str}


def build_parser() -> argparse.ArgumentParser:
    """Make the parser, with a flag for each field of Settings."""
    parser = argparse.ArgumentParser(
        prog="mcpgreen-serve",
        description="Serve plain Python functions over MCP.",
        usage="%(prog)s [TARGET] [options]",
        allow_abbrev=False,
    )
    parser.add_argument(
        "target", nargs="?", help="a file, a module, either with :NAME, or an entry point"
    )
    parser.add_argument("--version", action="version", version=f"mcpgreen {__version__}")
    add_loading_flags(parser)
    add = parser.add_argument_group("HTTP").add_argument
    add("--http", type=_address, metavar="[HOST:]PORT", help="serve at /mcp, not on stdio")
    add("--resource-url", metavar="URL", help="the endpoint's public URL")
    add("--allow-unauthenticated", action="store_true", help="go beyond loopback with no tokens")
    for flag, metavar, text in (
        ("--required-scope", "SCOPE", "a scope that each token must have"),
        ("--authorization-server", "URL", "who issues the tokens"),
        ("--allowed-host", "HOST", "a Host besides loopback"),
        ("--allowed-origin", "ORIGIN", "a web origin that may call"),
    ):
        add(flag, action="append", default=[], metavar=metavar, help=f"{text}; repeatable")
    add("--health-path", type=_path, metavar="PATH", help="say there whether the server is ready")
    access.add_token_flags(parser)
    add = parser.add_argument_group("operating").add_argument
    add("--access-log", action="store_true", help="write a line of JSON for each request")
    add("--otel", action="store_true", help="make OpenTelemetry spans and metrics")
    add("--reload", action="store_true", help="restart when a Python file changes")
    add = parser.add_argument_group("settings (seconds; 0 turns a timer off)").add_argument
    for setting in dataclasses.fields(Settings):
        if setting.name == "write_scope":
            # It is among the loading flags, which `mcpgreen call` takes too.
            continue
        flag, text = "--" + setting.name.replace("_", "-"), setting.metadata["help"]
        if setting.type == "bool":
            add(flag, action="store_true", default=None, help=text)
        elif setting.name == "protocol_versions":
            add(flag, type=lambda given: given.split(","), metavar="V,V", help=f"{text} (all)")
        elif setting.name in ("store", "rate_limit"):
            add(flag, metavar="URL" if setting.name == "store" else "N/PERIOD", help=text)
        else:
            read = _READERS[str(setting.type)]
            metavar = "NAME" if read is str else "N"
            add(flag, type=read, metavar=metavar, help=f"{text} ({setting.default})")
    return parser


def parse_flags(argv: list[str]) -> argparse.Namespace:
    """Read the command line, or exit saying what is wrong with it."""
    parser = build_parser()
    args = parser.parse_args(argv)
    if fault := _fault_in(args) or applications.fault_in(args) or access.fault_in(args):
        parser.error(fault)
    try:
        with_flags(Settings(), args)
    except ValueError as error:
        parser.error(str(error))
    return args


def add_loading_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how a target is loaded."""
    add = parser.add_argument_group("loading a target").add_argument
    add("--expose", nargs="?", const="", metavar="F,G", help="serve its functions, or just these")
    add("--exclude", action="append", metavar="F,G*", help="leave these out; repeatable")
    add("--thread", action="store_true", help="run --expose, an API or commands on native threads")
    add("--process", action="store_true", help="run what --expose serves in worker processes")
    add("--concurrent", action="store_true", help="let calls of --expose and --cli overlap")
    add("--capture-output", action="store_true", help="put what those print in their results")
    add("--django", metavar="SETTINGS", help="set Django up, and treat each call as a request")
    add("--flask", metavar="APP", help="give each call this app's context")
    add("--user-errors", metavar="NAME,NAME", help="exceptions whose messages the model may read")
    add("--no-patch", action="store_true", help="do not monkey-patch; calls run on threads")
    add("--directory", metavar="DIR", help="change to this folder first")
    add = parser.add_argument_group("a gateway, with or without a target").add_argument
    add(
        "--mount-config",
        action="append",
        default=[],
        metavar="FILE",
        help="a host's file; repeatable",
    )
    add(
        "--mount-prefix", default="{server}__", metavar="P", help="before their names (%(default)s)"
    )
    add("--mount-shared", action="store_true", help="let its users share each stdio server")
    applications.add_flags(parser)
    access.add_principal_flags(parser)


def loading_flags_of(args: argparse.Namespace) -> list[str]:
    """Write out the loading flags that were given, for a server that another command starts."""
    parser = argparse.ArgumentParser()
    add_loading_flags(parser)
    written = []
    for name, default in vars(parser.parse_args([])).items():
        flag, given = "--" + name.replace("_", "-"), getattr(args, name)
        if given != default:
            for value in given if isinstance(given, list) else [given]:
                written.append(flag if value is True else f"{flag}={value}")
    return written


def with_flags(settings: Settings, args: argparse.Namespace) -> Settings:
    """Return `settings` with what the flags override."""
    flags = {field.name: getattr(args, field.name) for field in dataclasses.fields(Settings)}
    return dataclasses.replace(settings, **{k: v for k, v in flags.items() if v is not None})


def _fault_in(args: argparse.Namespace) -> str | None:
    exposes = args.expose is not None
    needs_target = exposes or not (args.mount_config or applications.is_wanted(args))
    rules = (
        (needs_target and args.target is None, "the following arguments are required: target"),
        (args.exclude and not exposes, "--exclude needs --expose"),
        (args.concurrent and not (exposes or args.cli), "--concurrent needs --expose or --cli"),
        (args.capture_output and not exposes, "--capture-output needs --expose"),
        (
            args.process and (args.thread or not exposes),
            "--process goes with --expose, and not with --thread",
        ),
        (args.health_path and not args.http, "--health-path needs --http"),
    )
    return first_fault(rules)


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65_535:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 8000 or 127.0.0.1:8000")
    return host.strip("[]") or "127.0.0.1", int(port)


def _path(text: str) -> str:
    if not text.startswith("/") or text.rstrip("/") == "/mcp":
        raise argparse.ArgumentTypeError(f"{text!r} is not a path of its own, such as /healthz")
    return text
