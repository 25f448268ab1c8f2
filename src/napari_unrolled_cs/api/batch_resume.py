"""Deciding whether the output that a batch's journal records is still valid."""

from pathlib import Path
from typing import Any

from napari_unrolled_cs.api.batch_config import BatchConfig
from napari_unrolled_cs.api.batch_inputs import get_size_and_mtime
from napari_unrolled_cs.api.batch_journal import Journal, JournalEntry
from napari_unrolled_cs.core.file_hashes import compute_stat_signature, hash_files
from napari_unrolled_cs.core.progress import ProgressCallback
from napari_unrolled_cs.io.registry import list_member_files
from napari_unrolled_cs.weights import registry


def identify_input(path: Path, progress: ProgressCallback) -> dict[str, str]:
    """Return the provenance of the input at `path` and its companions, calling `progress`."""
    files = list_member_files(path)
    # The signature comes first, so that a change during the hashing is detected later.
    signature = compute_stat_signature(files)
    content_hash = hash_files(files, path, progress)
    return {"stat_signature": signature, "content_sha256": content_hash}


def identify_weights(recipe: dict[str, Any]) -> dict[str, str]:
    """Return the provenance of the built-in weights in a result's `recipe`, if there are any."""
    name = recipe["parameters"].get("weights")
    if name not in registry.list_weights_names() or registry.get_download_url(name):
        return {}
    return {"weights": name, "weights_sha256": recipe["weights_sha256"]}


def validate_output(
    input_path: Path,
    output_name: str,
    entry: JournalEntry | None,
    journal: Journal,
    config: BatchConfig,
    progress: ProgressCallback,
) -> str | None:
    """Return why an existing output cannot be kept, or None if it can.

    An input is hashed only if its metadata have changed. If its content has not, the journal
    gets the new metadata.

    Parameters
    ----------
    input_path
        The file to reconstruct.
    output_name
        The path of its output, relative to the journal.
    entry
        The journal's latest entry for the input, if there is one.
    journal, config
        Those of the current run.
    progress
        Called while the input is hashed, and may cancel.
    """
    if entry is None or entry.output != output_name:
        return "exists, and was not written by a batch for this input"
    if entry.row is not None and entry.row.get("status") != "done":
        return "exists, and the last attempt to write it failed"
    if not config.matches_hash(entry.config_hash):
        return "is of another recipe"
    recorded = entry.provenance or {}
    if (weights := recorded.get("weights")) and (
        weights not in registry.list_weights_names()
        or registry.locate_weights(weights).sha256 != recorded.get("weights_sha256")
    ):
        return f"was made with the built-in weights {weights}, which have changed since"
    if recorded.get("stat_signature") == compute_stat_signature(list_member_files(input_path)):
        return None
    current = identify_input(input_path, progress)
    if recorded:
        is_unchanged = recorded.get("content_sha256") == current["content_sha256"]
    else:
        output_path = journal.directory / output_name
        is_unchanged = entry.size_and_mtime == get_size_and_mtime(
            input_path
        ) and not _has_newer_file([input_path, *config.option_paths], output_path)
    if not is_unchanged:
        return "is of data that have changed since"
    journal.append_entry(
        entry._replace(config_hash=config.config_hash, provenance=recorded | current)
    )
    return None


def _has_newer_file(paths: list[Path], output_path: Path) -> bool:
    """Version 0.1.0 recorded no companion files, so their times are compared with the output's."""
    output_time = get_size_and_mtime(output_path)[1]
    return any(
        file.stat().st_mtime_ns > output_time for path in paths for file in list_member_files(path)
    )
