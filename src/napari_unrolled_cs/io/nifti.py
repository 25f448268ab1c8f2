"""NIfTI-1 images, with their voxel sizes and orientation."""

import gzip
from pathlib import Path

import numpy as np

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.files import write_atomically
from napari_unrolled_cs.core.geometry import MICROMETRES_PER_UNIT
from napari_unrolled_cs.core.lazy import load_array
from napari_unrolled_cs.core.result import Reconstruction

MAX_AXIS_COUNT = 7
SLICE_LABELS = ("", "slice", "partition", "z")


def write_nifti(path: Path, result: Reconstruction, complex_values: bool = False) -> None:
    """Write an image with rows, columns and slices as its first three axes.

    Parameters
    ----------
    path
        A ``.nii`` or ``.nii.gz`` file.
    result
        The orientation is its measurement's ``affine``, if any.
    complex_values
        Whether a complex image is stored as such, and not as its magnitude.
    """
    import nibabel

    image = load_array(result.image)
    if np.iscomplexobj(image) and not complex_values:
        image = np.abs(image)
    geometry = result.geometry.with_ndim(max(image.ndim, 3))
    has_slices = image.ndim > 2 and geometry.axis_labels[-3] in SLICE_LABELS
    values = np.moveaxis((image if has_slices else image[..., None, :, :]).T, 0, 1)
    if values.ndim > MAX_AXIS_COUNT:
        raise Error(f"Cannot write {path}: NIfTI takes at most seven axes, got {values.ndim}.")
    affine = getattr(result.measurement, "affine", None)
    is_oriented = affine is not None
    if not is_oriented:
        mm_per_unit = [MICROMETRES_PER_UNIT.get(unit, 1e3) / 1e3 for unit in geometry.units]
        spacing = np.multiply(geometry.spacing, mm_per_unit)
        affine = np.diag([spacing[-2], spacing[-1], spacing[-3] if has_slices else 1, 1])
    volume = nibabel.Nifti1Image(values, affine)
    volume.set_qform(affine, int(is_oriented))  # the code 0 means an unknown orientation
    volume.set_sform(affine, int(is_oriented))
    if is_oriented or geometry.units[-1] in MICROMETRES_PER_UNIT:
        volume.header.set_xyzt_units("mm")
    with write_atomically(path) as temporary_path:
        content = volume.to_bytes()
        if path.suffix.lower() == ".gz":
            content = gzip.compress(content, compresslevel=1)
        temporary_path.write_bytes(content)
