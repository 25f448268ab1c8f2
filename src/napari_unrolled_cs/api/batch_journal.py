"""The log of a batch in its output directory, from which it resumes and recognises its outputs."""

import json
import threading
from pathlib import Path
from typing import Any, NamedTuple

from napari_unrolled_cs.core.files import wrap_write_errors

JOURNAL_FILE_NAME = ".unrolled-cs-batch.jsonl"
SUMMARY_FILE_NAME = "summary.csv"


class JournalEntry(NamedTuple):
    """The state of one input. It is stored as a JSON list, so the field order must not change."""

    file: str
    """The input's path, relative to the input directory."""
    output: str
    """The output's path, relative to the output directory."""
    config_hash: str
    """The hash of the method, its parameters and the read options."""
    size_and_mtime: list[int]
    """Of the input. They identify it where ``provenance`` is None."""
    row: dict[str, Any] | None = None
    """The row of the summary. None until the file is finished or has failed."""
    provenance: dict[str, str] | None = None
    """``stat_signature`` and ``content_sha256`` of the input, and ``weights`` and ``weights_sha256``
    if built-in weights ran. None in the journals of version 0.1.0."""


class Journal:
    """An append-only log with one line for each event, so that a kill can damage only the last.

    Parameters
    ----------
    directory
        The output directory. Its existing journal is loaded, without the lines that are invalid.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / JOURNAL_FILE_NAME
        self._lock = threading.Lock()
        self.entries: dict[str, JournalEntry] = {}
        """The latest entry of each input."""
        self.outputs: set[str] = set()
        """The relative path of every output that a batch has started here, in any format."""
        with wrap_write_errors(self.path):
            lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        for line in lines:
            try:
                entry = JournalEntry(*json.loads(line))
                if Path(entry.output).is_absolute() or ".." in Path(entry.output).parts:
                    continue
                self.entries[str(entry.file)] = entry._replace(
                    row=entry.row and dict(entry.row),
                    provenance=entry.provenance and dict(entry.provenance),
                )
                self.outputs.add(entry.output)
            except (TypeError, ValueError, RecursionError):
                continue

    def append_entry(self, entry: JournalEntry) -> None:
        """Record ``entry`` as the latest state of its input."""
        with (
            self._lock,
            wrap_write_errors(self.path),
            self.path.open("a", encoding="ascii") as file,
        ):
            file.write("\n" + json.dumps(entry))
            self.entries[entry.file] = entry
            self.outputs.add(entry.output)
