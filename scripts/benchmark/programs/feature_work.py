"""The resources, prompts and tools that mcpgreen and `mcp` both serve, beyond plain tool calls."""

TEXT = 'A line of "text".\n' * 277_778
BYTES = bytes(range(256)) * 19_532
WORDS = [f"Word{n * 7919 % 100_000}" for n in range(100_000)]
TURNS = [f"This is turn {n} of a conversation." for n in range(200)]


def hours() -> str:
    """Give the opening hours."""
    return "9 to 5"


def log_file() -> str:
    """Give 5 MB of text."""
    return TEXT


def archive() -> bytes:
    """Give 5 MB of bytes."""
    return BYTES


def record(id: str) -> str:
    """Give a record by its key."""
    return id


def document(path: str) -> str:
    """Give a document by its path."""
    return path


def conversation() -> list:
    """Begin with 200 messages."""
    return [{"role": "user", "content": turn} for turn in TURNS]


def define(word: str) -> str:
    """Ask what a word means."""
    return f"Define {word}."


def fail() -> str:
    """Raise an exception that nobody expects."""
    raise ValueError("It went wrong.")


def add_resources(server, is_large):
    """Register the resources. A large server has 1,000 templates and 5,000 fixed resources."""
    for function in (hours, log_file, archive):
        server.resource(f"shop://{function.__name__}")(function)
    server.resource("docs://shop/{+path}")(document)
    for number in range(999 if is_large else 1):
        server.resource(f"shop://tables/t{number}/{{id}}", name=f"t{number}")(record)
    for number in range(4997 if is_large else 0):
        server.resource(f"shop://branches/{number}", name=f"branch{number}")(hours)
