"""The reconstruction of one file of a batch."""

import errno
import logging
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_unrolled_cs.api.batch_config import BatchConfig
from napari_unrolled_cs.api.batch_journal import Journal, JournalEntry
from napari_unrolled_cs.api.batch_resume import identify_input, identify_weights
from napari_unrolled_cs.api.read import read_for_method
from napari_unrolled_cs.api.reconstruct import start
from napari_unrolled_cs.api.write import check_output_path, write
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import wrap_write_errors
from napari_unrolled_cs.core.progress import ProgressCallback, ignore_progress
from napari_unrolled_cs.evaluation.tables import SCORE_NAMES

if TYPE_CHECKING:
    from distributed import Client

NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
SHORT_WRITE_MESSAGE = re.compile(r"\d+ requested and \d+ written")
"""NumPy reports a full disk with this text and no errno."""


class FileJob:
    """Reads, reconstructs and writes one file, and records that in the journal.

    Parameters
    ----------
    path
        The input file.
    entry
        Its journal entry, still without a row and provenance.
    journal, config
        Those of the batch.
    client
        Its workers solve the frames and tiles.
    """

    def __init__(
        self,
        path: Path,
        entry: JournalEntry,
        journal: Journal,
        config: BatchConfig,
        client: "Client | None",
    ) -> None:
        self.entry = entry
        self.row: dict[str, Any] | None = None
        """The file's row of the summary. None while the job is pending."""
        self.was_interrupted = False
        """Whether an earlier run started this file and did not finish it."""
        self.completed_fraction = 0.0
        self.progress: ProgressCallback = ignore_progress
        """Called while the job hashes or calibrates, where :meth:`steps` does not yield."""
        self._path = path
        self._journal = journal
        self._config = config
        self._client = client
        self._callback_error: Exception | None = None

    def steps(self) -> Iterator[None]:
        """Run the job, yielding after each solver step. An error of this file goes in :attr:`row`."""
        self._config.check_option_files()
        self.entry = self.entry._replace(provenance=identify_input(self._path, self.progress))
        self._journal.append_entry(self.entry)
        try:
            row = yield from self._reconstruct_file()
        except Exception as error:
            if self._callback_error is not None:
                raise self._callback_error from None
            row = self._build_error_row(error)
        self.row = {"file": self.entry.file, **row}
        self.completed_fraction = 1.0
        self._journal.append_entry(self.entry._replace(row=self.row))

    def _report_progress(self, done: int, total: int) -> None:
        """Call :attr:`progress`, whose exception cancels the batch and is no error of this file."""
        try:
            self.progress(done, total)
        except Exception as error:
            self._callback_error = error
            raise

    def _reconstruct_file(self) -> Generator[None, None, dict[str, Any]]:
        config = self._config
        output_path = self._journal.directory / self.entry.output
        measurement = read_for_method(
            config.method, self._path, recipe=config.recipe, **config.read_options
        )
        with wrap_write_errors(output_path):
            output_path.parent.mkdir(parents=True, exist_ok=True)
        check_output_path(output_path, measurement)
        is_streamed = output_path.suffix == ".zarr"
        session = start(
            measurement,
            config.method,
            recipe=config.recipe,
            out=output_path if is_streamed else None,
            client=self._client,
            **config.parameter_overrides,
        )
        with closing(session.steps(self._report_progress)) as steps:
            for done, total in steps:
                self.completed_fraction = done / max(total, 1)
                yield
        result = session.result()
        if not is_streamed:
            write(output_path, result)
        provenance = (self.entry.provenance or {}) | identify_weights(result.recipe)
        self.entry = self.entry._replace(provenance=provenance)
        report = result.report
        return {
            "status": "done",
            "output": self.entry.output,
            "method": report["method"],
            **{name: report[name] for name in SCORE_NAMES if name in report},
            "notes": " ".join(report["notes"]),
        }

    def _build_error_row(self, error: Exception) -> dict[str, Any]:
        """Return the row for ``error``. A full disk raises, since all other files would fail too."""
        if not isinstance(error, Error):
            logging.getLogger(__name__).error(
                "Unexpected failure on %s", self._path, exc_info=error
            )
            return {"status": "failed", "error": f"Unexpected {type(error).__name__}: {error}"}
        if _is_disk_full(error):
            raise Error(
                f"{error} The disk is full. Finished results are kept. Free disk space, "
                "and run the batch again."
            ) from error
        if self._config.is_recipe_array(self._path):
            return {"status": "skipped", "error": "This is part of the recipe."}
        return {"status": "failed", "error": str(error)}


def _is_disk_full(error: BaseException | None) -> bool:
    while error is not None:
        if isinstance(error, OSError) and (
            error.errno in NO_SPACE_ERRNOS or SHORT_WRITE_MESSAGE.search(str(error))
        ):
            return True
        error = error.__cause__
    return False
