"""The ranked results of several methods, or of a parameter sweep."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from typing_extensions import override

from napari_unrolled_cs.core.files import PathLike
from napari_unrolled_cs.core.provenance import SourceFile
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.evaluation.tables import Table
from napari_unrolled_cs.io.sources import as_path


@dataclass(frozen=True, eq=False)
class Comparison(Table):
    """A table of scores with the reconstruction behind each row.

    Methods are sorted best first: by PSNR if there is a reference, and otherwise by the
    validation error. The values of a sweep keep their order.

    Parameters
    ----------
    rows
        The scores of each run.
    results
        The reconstruction of each run.
    swept
        The name of the swept parameter. None if methods are compared.
    """

    results: list[Reconstruction]
    swept: str | None = None

    @property
    def criterion(self) -> str:
        """The column that ranks the rows: ``psnr``, or the validation error ``held_back``."""
        return "held_back" if "held_back" in self.rows[0] else "psnr"

    @property
    def order(self) -> list[int]:
        """The row indices, best first."""
        sign = -1 if self.criterion == "psnr" else 1
        losses = [sign * row.get(self.criterion, 0) for row in self.rows]
        return sorted(range(len(losses)), key=losses.__getitem__)

    @property
    def best(self) -> Reconstruction:
        """The result that ranks first."""
        return self.results[self.order[0]]

    @property
    @override
    def source_files(self) -> frozenset[SourceFile]:
        return self.results[0].measurement.source_files

    @property
    def labels(self) -> list[str]:
        """The method of each row, or the swept parameter and its value."""
        return [
            f"{self.swept} {row[self.swept]}" if self.swept else row["method"] for row in self.rows
        ]

    @property
    def stack(self) -> np.ndarray:
        """The images along a new first axis."""
        return np.stack([result.image for result in self.results])

    def write_figure(self, path: PathLike) -> Path:
        """Draw the images with one contrast and a zoomed inset, above their error maps.

        Parameters
        ----------
        path
            The ``.png`` file to write, which is returned.
        """
        from napari_unrolled_cs.evaluation.figures import write_figure

        has_reference = self.criterion == "psnr"
        captions = [
            f"{label}: {row.get('psnr', np.nan):.2f} dB"
            if has_reference
            else f"{label}: {row['held_back']:.2%} held back"
            for label, row in zip(self.labels, self.rows, strict=True)
        ]
        write_figure(as_path(path), self.results, captions, self.best)
        return as_path(path)
