"""Command-line programs, written in the usual ways."""

import argparse
import getpass
import sys

import click


@click.group()
@click.option("--verbose", "-v", count=True)
@click.version_option("1")
def tools(verbose):
    click.echo(f"v{verbose}", nl=False)


@tools.command()
@click.argument("names", nargs=-1)
@click.option("--tag", "-t", "tags", multiple=True)
@click.option("--size", type=click.IntRange(1, 5), default=1)
@click.option("--fast/--slow", default=True)
@click.option("--colour", type=click.Choice(["red", "blue"]))
@click.option("--secret", hidden=True)
def pack(names, tags, size, fast, colour, secret):
    """Pack boxes."""
    click.secho(f" {names} {tags} {size} {fast} {colour} {secret}", fg="red")
    return 3


@tools.command()
@click.argument("how")
def fail(how):
    if how == "crash":
        raise RuntimeError("hunter2")
    if how == "status":
        click.get_current_context().exit(3)
    if how == "prompt":
        click.prompt("Name")
    if how == "password":
        click.prompt("Password", hide_input=True)
    raise click.UsageError("That will not do.")


@click.command()
@click.option("-n", is_flag=False, flag_value="some")
def maybe(n):
    click.echo(n)


def rest():
    own = argparse.ArgumentParser("rest")
    own.add_argument("words", nargs=argparse.REMAINDER)
    print(own.parse_args().words)


@tools.group()
def db():
    pass


@db.command()
@click.confirmation_option()
def drop():
    click.echo(" dropped")


parser = argparse.ArgumentParser("stock", fromfile_prefix_chars="@")
parser.add_argument("--dry-run", action="store_true")
commands = parser.add_subparsers()
adding = commands.add_parser("add", aliases=["a"], help="Add stock.")
adding.add_argument("item")
adding.add_argument("count", type=int, nargs="?")
adding.add_argument("--shelves", nargs="+")
adding.add_argument("-n", dest="note")
adding.add_argument("--big", action="store_const", const="big", dest="size")
adding.add_argument("--small", action="store_const", const="small", dest="size")
adding.set_defaults(func=lambda a: print(a.dry_run, a.item, a.count, a.shelves, a.note, a.size))
idle = argparse.ArgumentParser("idle")


def report():
    ahead = argparse.ArgumentParser(add_help=False)
    ahead.add_argument("--config")
    ahead.parse_known_args()
    own = argparse.ArgumentParser(description="Print a report.", fromfile_prefix_chars="@")
    own.add_argument("title")
    own.add_argument("--year", type=int, choices=[2025, 2026])
    args = own.parse_args(sys.argv[1:])
    assert own.parse_args(["fixed"]).title == "fixed"
    if args.title == "secret":
        getpass.getpass()
    print(args.title, args.year)
    return 4 if args.year == 2025 else 0
