"""Applying one recipe to many files."""

import math
import os
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from napari_unrolled_cs.api.batch_config import BatchConfig
from napari_unrolled_cs.api.batch_inputs import BatchInputs, find_inputs
from napari_unrolled_cs.api.batch_job import FileJob
from napari_unrolled_cs.api.batch_journal import SUMMARY_FILE_NAME, Journal, JournalEntry
from napari_unrolled_cs.api.batch_resume import validate_output
from napari_unrolled_cs.api.clusters import connect_client, validate_client
from napari_unrolled_cs.api.recipes import RecipeSource
from napari_unrolled_cs.api.run_keywords import BatchKeywords
from napari_unrolled_cs.core.batch_options import BatchOptions
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import PathLike, lock_output, wrap_write_errors
from napari_unrolled_cs.core.progress import CancelledError, ProgressCallback, ignore_progress
from napari_unrolled_cs.evaluation.tables import SCORE_NAMES, Table
from napari_unrolled_cs.io.sources import as_path

if TYPE_CHECKING:
    from distributed import Client

SUMMARY_INTERVAL_SECONDS = 2
PROGRESS_STEPS_PER_FILE = 100
MAX_CONCURRENT_FILE_COUNT = 8
"""On a cluster, whose workers one small file cannot keep busy."""
SUMMARY_COLUMNS = ("file", "status", "output", "method", *SCORE_NAMES, "notes", "error")


def reconstruct_folder(
    folder: PathLike | Sequence[PathLike],
    output: PathLike,
    method: str | None = None,
    *,
    recipe: RecipeSource | None = None,
    client: "Client | None" = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[BatchKeywords],
) -> Table:
    """Reconstruct every file of a directory, or of a list.

    A file that cannot be reconstructed gets the status ``failed``, and does not stop the others.
    Call it again to resume: finished outputs are not rewritten.

    Parameters
    ----------
    folder
        The input directory, or a list of files.
    output
        The output directory.
    method
        The name of a method. By default, that of ``recipe`` or the best for each file.
    recipe
        A result, its layer or its file. Each file is read, preprocessed and solved as its data were.
    client
        A ``distributed.Client``, whose workers then solve the frames and tiles.
    progress
        Called as ``progress(done, total)``. An exception from it cancels the batch, which can resume.
    **options
        The options below, and any option of ``read`` or method parameter of ``reconstruct``,
        which overrides the recipe's.

    Other Parameters
    ----------------
    pattern : str
        A glob that selects the input files, such as ``*.mat``, or ``**/*.mat`` with subdirectories.
    format : str
        The suffix of the outputs. Only the default, ``.ome.zarr``, takes stacks larger than memory.
    overwrite : bool
        Whether to replace outputs of another recipe, or of data that have changed.
    scheduler : str
        The address of a Dask scheduler, as an alternative to ``client``.
    step_size : float
        The ``step`` of ``spline-pnp``. Here ``step`` is the read option for a CASSI dispersion.

    Returns
    -------
    Table
        A row for each file, as in the output directory's ``summary.csv``.
    """
    progress = progress or ignore_progress
    file_options: dict[str, Any] = dict(options)
    batch_options = BatchOptions.parse_options(
        "the batch",
        {name: file_options.pop(name) for name in options if name in BatchOptions.model_fields},
    )
    output_directory = as_path(output)
    config = BatchConfig.parse_options(method, recipe, file_options)
    recipe_paths = [as_path(recipe)] if isinstance(recipe, str | os.PathLike) else []
    inputs = find_inputs(
        folder, batch_options.pattern, output_directory, recipe_paths + config.option_paths
    )
    with (
        connect_client(batch_options.scheduler)
        if client is None
        else nullcontext(validate_client(client))
    ) as connected_client:
        with wrap_write_errors(output_directory):
            output_directory.mkdir(parents=True, exist_ok=True)
        with lock_output(output_directory / SUMMARY_FILE_NAME):
            journal = _open_journal(output_directory, config, batch_options.overwrite)
            jobs = _create_jobs(inputs, journal, config, batch_options, connected_client, progress)
            try:
                _run_pending_jobs(jobs, journal, config, _count_threads(connected_client), progress)
            except BaseException:
                with suppress(Error):  # the first error names the cause
                    _write_summary(jobs, journal, config)
                raise
            return _write_summary(jobs, journal, config)


def format_status_counts(table: Table) -> str:
    """Return the number of files of each status in a batch's ``table``, as a sentence."""
    counts = Counter(row["status"] for row in table.rows)
    return ", ".join(f"{count} {status}" for status, count in sorted(counts.items())) + "."


def _open_journal(output_directory: Path, config: BatchConfig, overwrite: bool) -> Journal:
    journal = Journal(output_directory)
    if not overwrite:
        advice = "Give another output directory, or overwrite=True (--overwrite)."
        summary_path = output_directory / SUMMARY_FILE_NAME
        if summary_path.exists() and not journal.path.exists():
            raise Error(f"{summary_path} exists, and was not written by a batch. {advice}")
        if any(
            not config.matches_hash(entry.config_hash)
            and os.path.lexists(output_directory / entry.output)
            for entry in journal.entries.values()
        ):
            raise Error(f"{output_directory} holds results of another recipe. {advice}")
    with wrap_write_errors(journal.path):
        journal.path.touch()
    return journal


def _create_jobs(
    inputs: BatchInputs,
    journal: Journal,
    config: BatchConfig,
    options: BatchOptions,
    client: "Client | None",
    progress: ProgressCallback,
) -> list[FileJob]:
    """Create a job for each input. One that is finished, or must not write, gets its row at once."""
    input_names = {entry.output.lower(): entry.file for entry in journal.entries.values()}
    jobs = []
    for name, path in inputs.files.items():
        output_name = _reserve_output_name(name, options.format, input_names)
        output_path = journal.directory / output_name
        previous_entry = journal.entries.get(name)
        entry = JournalEntry(name, output_name, config.config_hash, [])
        job = FileJob(path, entry, journal, config, client)
        job.was_interrupted = previous_entry is not None and previous_entry.row is None
        error = None
        if inputs.conflicts_with(output_path):
            error = (
                f"{output_name} would be written among the inputs. Give another output directory."
            )
        elif os.path.lexists(output_path):
            reason = validate_output(path, output_name, previous_entry, journal, config, progress)
            if previous_entry and not reason:
                job.row = previous_entry.row
            elif not options.overwrite:
                error = f"{output_name} {reason}. To replace it, give overwrite=True (--overwrite)."
        if error:
            job.row = {"file": name, "status": "failed", "error": error}
        jobs.append(job)
    return jobs


def _reserve_output_name(input_name: str, suffix: str, input_names: dict[str, str]) -> str:
    """Return a name that no other input has in ``input_names`` (by lower-case output), and add it."""
    output_name = Path(input_name).with_suffix("").as_posix().removesuffix(".ome") + suffix
    while input_names.setdefault(output_name.lower(), input_name) != input_name:
        # Inputs such as a.mat and a.npy differ only in their suffix.
        output_name = max(input_name, output_name.removesuffix(suffix) + "+", key=len) + suffix
    return output_name


def _count_threads(client: "Client | None") -> int:
    if client is None:
        return 1
    return min(max(sum(client.nthreads().values()), 1) + 1, MAX_CONCURRENT_FILE_COUNT)


def _run_pending_jobs(
    jobs: list[FileJob],
    journal: Journal,
    config: BatchConfig,
    thread_count: int,
    progress: ProgressCallback,
) -> None:
    """Run the jobs that have no row yet. ``progress`` is called on this thread only."""
    from napari_unrolled_cs.inference.executors import run_jobs

    pending_jobs = [job for job in jobs if job.row is None]
    # A file at which an earlier process died may kill this one too, so it comes last.
    pending_jobs.sort(key=lambda job: job.was_interrupted)
    finished_count = 0
    last_summary_time = -math.inf
    stop_event = threading.Event()

    def report_progress() -> None:
        active_jobs = pending_jobs[finished_count : finished_count + 2 * thread_count]
        file_count = len(jobs) - len(pending_jobs) + finished_count
        done = file_count + sum(job.completed_fraction for job in active_jobs)
        progress(round(PROGRESS_STEPS_PER_FILE * done), PROGRESS_STEPS_PER_FILE * len(jobs))

    def check_cancelled(done: int, total: int) -> None:
        if thread_count == 1:
            report_progress()
        elif stop_event.is_set():
            raise CancelledError

    for job in pending_jobs:
        job.progress = check_cancelled
    with closing(run_jobs(pending_jobs, thread_count)) as events:
        try:
            for finished_job in events:
                if finished_job is not None:
                    finished_count += 1
                    if time.monotonic() - last_summary_time > SUMMARY_INTERVAL_SECONDS:
                        _write_summary(jobs, journal, config)
                        last_summary_time = time.monotonic()
                report_progress()
        finally:
            stop_event.set()  # before run_jobs waits for threads that hash or calibrate


def _write_summary(jobs: list[FileJob], journal: Journal, config: BatchConfig) -> Table:
    """Write and return the summary. Outputs of files that this run did not select keep their rows."""
    rows = {
        job.entry.file: job.row or {"file": job.entry.file, "status": "waiting"} for job in jobs
    }
    for entry in list(journal.entries.values()):
        if entry.row and entry.row.get("status") == "done":
            row = entry.row
            if not config.matches_hash(entry.config_hash):
                row = row | {"status": "outdated", "error": "This result is of another recipe."}
            rows.setdefault(entry.file, row)
    columns = [
        name
        for name in SUMMARY_COLUMNS
        if name == "error" or any(name in row for row in rows.values())
    ]
    table = Table([{name: row.get(name, "") for name in columns} for row in rows.values()])
    table.write_csv(journal.directory / SUMMARY_FILE_NAME)
    return table
