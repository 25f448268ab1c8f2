"""The XML header of ISMRMRD and fastMRI files.

It is read field by field, because scanners write headers that the full schema rejects.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape, get_central_index
from napari_unrolled_cs.core.errors import Error, check_memory
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array, is_lazy
from napari_unrolled_cs.core.measurement import Index

MAX_ZERO_FILL_FACTOR = 8
"""Along one axis. Scanners interpolate by about 2."""
MIN_ZERO_FILL_FACTOR = 1.05
"""A smaller mismatch between the pixel sizes is ignored."""


@dataclass(frozen=True)
class Encoding:
    """The first encoding of a header. Its axes are partition, readout and phase."""

    encoded_shape: Index
    encoded_fov: tuple[float, ...]
    """The encoded field of view, in mm."""
    recon_shape: Index
    """The shape of the reconstructed image."""
    recon_fov: tuple[float, ...]
    """The field of view of the reconstructed image, in mm."""
    center_indices: tuple[int | None, int | None]
    """The partition and the line that pass through the centre of k-space."""
    has_separate_calibration: bool
    diffusion_counter: str
    """The name of the counter that indexes diffusion encodings, or ``""``."""

    @classmethod
    def parse(cls, xml: np.ndarray | bytes, path: Path) -> Self:
        """Parse a header, and reject non-Cartesian and multiband scans.

        Parameters
        ----------
        xml
            The header as h5py returns it: a string, or an array of one.
        path
            The file, for error messages.
        """
        root = ElementTree.fromstring(np.ravel(xml)[0])
        encoding = root.find("{*}encoding")
        if encoding is None:
            raise ValueError("its header has no encoding")

        def get_text(key: str) -> str:
            return encoding.findtext("/".join("{*}" + name for name in key.split("/")), "").strip()

        def get_vector(key: str) -> tuple[float, ...]:
            return tuple(float(get_text(f"{key}/{axis}") or 0) for axis in "zxy")

        def get_shape(space: str) -> Index:
            return tuple(max(int(size), 1) for size in get_vector(f"{space}/matrixSize"))

        def get_center(step: int) -> int | None:
            text = get_text(f"encodingLimits/kspace_encoding_step_{step}/center")
            return int(text) if text else None

        if (trajectory := get_text("trajectory").lower()) not in ("", "cartesian"):
            raise Error(
                f"{path} has a {trajectory} trajectory, and only Cartesian k-space can be read."
            )
        if (factor := int(get_text("parallelImaging/multiband/multiband_factor") or 1)) > 1:
            raise Error(
                f"{path} has multiband_factor={factor}, and simultaneous multi-slice k-space "
                "cannot be read."
            )
        encoded_shape = get_shape("encodedSpace")
        recon_shape = get_shape("reconSpace")
        return cls(
            encoded_shape,
            get_vector("encodedSpace/fieldOfView_mm"),
            recon_shape if max(recon_shape) > 1 else encoded_shape,
            get_vector("reconSpace/fieldOfView_mm"),
            (get_center(2), get_center(1)),
            get_text("parallelImaging/calibrationMode").lower() in ("separate", "external"),
            root.findtext("{*}sequenceParameters/{*}diffusionDimension", "").strip().lower(),
        )

    @property
    def slice_thickness(self) -> float:
        """Of a 2-D scan, in mm, or 0 if unknown. The encoded one includes slice oversampling."""
        return self.recon_fov[0] / self.recon_shape[0] or self.encoded_fov[0]

    def compute_image_shape(self) -> Index:
        """Return the crop that covers ``recon_fov``.

        It is ``recon_shape``, unless that has larger pixels than were encoded.
        """
        shape = list(self.recon_shape)
        for axis, size in enumerate(self.encoded_shape):
            if self.encoded_fov[axis] > 0:
                fov_size = round(size * min(self.recon_fov[axis] / self.encoded_fov[axis], 1))
                if fov_size > MIN_ZERO_FILL_FACTOR * shape[axis]:
                    shape[axis] = fov_size
        return tuple(shape)

    def compute_grid(self, shape: Index) -> Index:
        """Return the size to which k-space of ``shape`` is zero-filled for the image's pixel size."""
        grid = []
        for axis in range(-len(shape), 0):
            recon_fov = self.recon_fov[axis]
            oversampling = self.encoded_fov[axis] / recon_fov if recon_fov else 0
            size = round(self.recon_shape[axis] * oversampling)
            if size <= MIN_ZERO_FILL_FACTOR * shape[axis]:
                size = shape[axis]
            grid.append(max(size, self.recon_shape[axis]))
        return tuple(grid)

    def zero_fill(self, kspace: Array, ndim: int) -> Array:
        """Pad the last ``ndim`` axes of the centred ``kspace`` to :meth:`compute_grid`."""
        shape = kspace.shape[-ndim:]
        grid = self.compute_grid(shape)
        if grid == shape:
            return kspace
        if any(new > MAX_ZERO_FILL_FACTOR * old for new, old in zip(grid, shape, strict=True)):
            raise ValueError(
                f"its header asks for {format_shape(grid)} pixels of {format_shape(shape)} samples"
            )
        frame_count = 1 if is_lazy(kspace) else math.prod(kspace.shape[:-ndim])
        check_memory(
            frame_count * math.prod(grid) * kspace.dtype.itemsize,
            f"K-space of {format_shape(grid)}, as the header has it,",
        )
        spans = zip(get_central_index(grid, shape)[-ndim:], grid, strict=True)
        padding = [(span.start, size - span.stop) for span, size in spans]
        return np.pad(kspace, [(0, 0)] * (kspace.ndim - ndim) + padding)

    def compute_geometry(
        self, ndim: int, stack_labels: tuple[str, ...], slice_spacing: float = 0.0
    ) -> Geometry:
        """Return the voxel sizes and the axis labels of the image.

        Parameters
        ----------
        ndim
            The number of encoded axes: 2 or 3.
        stack_labels
            The label of each stack axis.
        slice_spacing
            The distance between slices in mm, or 0 for the slice thickness.
        """
        spacing = np.divide(self.encoded_fov, self.compute_grid(self.encoded_shape)).tolist()
        if ndim == 2:
            spacing[0] = slice_spacing or self.slice_thickness
        labels = (*stack_labels, *("partition", "readout", "phase")[-ndim:])
        if min(spacing[-2:]) <= 0:
            return Geometry(axis_labels=labels)
        axis_count = 3 if ndim == 3 or stack_labels[-1:] == ("slice",) else 2
        return Geometry(
            tuple(step or 1 for step in spacing[-axis_count:]), (), ("mm",) * axis_count, labels
        )
