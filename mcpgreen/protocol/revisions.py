"""What each protocol revision allows. Code asks this table and never compares dates."""

from __future__ import annotations

from collections.abc import Iterable

from mcpgreen.protocol.messages import as_list

_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28")


class Revision:
    """What one protocol revision has. Each column of the table is a version, oldest first."""

    def __init__(self, version: str) -> None:
        def row(*cells: int) -> bool:
            return bool(cells[_VERSIONS.index(version)])

        self.version = version
        # fmt: off
        self.stateless                  = row(0, 0, 0, 0, 1)
        self.batches                    = row(1, 1, 0, 0, 0)
        self.audio                      = row(0, 1, 1, 1, 1)
        self.tool_annotations           = row(0, 1, 1, 1, 1)
        self.progress_message           = row(0, 1, 1, 1, 1)
        self.completions_capability     = row(0, 1, 1, 1, 1)
        self.titles_and_meta            = row(0, 0, 1, 1, 1)
        self.structured_content         = row(0, 0, 1, 1, 1)
        self.resource_links             = row(0, 0, 1, 1, 1)
        self.forms                      = row(0, 0, 1, 1, 1)
        # Multiple choice, titled options, and defaults on every kind of field.
        self.rich_forms                 = row(0, 0, 0, 1, 1)
        self.url_questions              = row(0, 0, 0, 1, 1)
        self.icons                      = row(0, 0, 0, 1, 1)
        self.argument_errors_as_results = row(0, 0, 0, 1, 1)
        # Structured content and output schemas that are not objects.
        self.structures_any_result      = row(0, 0, 0, 0, 1)
        # fmt: on


REVISIONS = {version: Revision(version) for version in reversed(_VERSIONS)}
ALL_VERSIONS = tuple(REVISIONS)


class Versions:
    """The revisions that one end is willing to speak, newest first in each era."""

    def __init__(self, versions: Iterable[str] | None = None) -> None:
        wanted = set(ALL_VERSIONS if versions is None else as_list(versions))
        if not wanted or not wanted <= set(REVISIONS):
            raise ValueError(
                f"protocol_versions takes some of {', '.join(ALL_VERSIONS)}; "
                f"got {sorted(map(str, wanted))}."
            )
        self.all = tuple(version for version in REVISIONS if version in wanted)
        self.stateless = {v: REVISIONS[v] for v in self.all if REVISIONS[v].stateless}
        self.handshake = {v: REVISIONS[v] for v in self.all if not REVISIONS[v].stateless}
