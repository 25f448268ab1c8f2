"""Raw ISMRMRD files: a list of readouts, each with the counters that index it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.hdf5_datasets import get_local_member, read_dataset
from napari_unrolled_cs.io.mrd_calibration import assemble_calibration, recenter_encoding
from napari_unrolled_cs.io.mrd_header import Encoding
from napari_unrolled_cs.io.mrd_readouts import (
    Counters,
    assemble_kspace,
    find_indices,
    get_counter,
    get_samples,
    has_any_flag,
)

if TYPE_CHECKING:
    import h5py

NOISE_FLAG = 19
CALIBRATION_FLAG = 20
CALIBRATION_AND_IMAGING_FLAG = 21
NON_IMAGING_FLAGS = (NOISE_FLAG, 23, 24, 26, 27, 28, 29, 30, 31)
"""The flags of noise scans, navigators, dummy scans, feedback and phase corrections."""
STACK_COUNTERS = ("repetition", "phase", "set", "contrast", "slice")
LINE_COUNTERS = ("kspace_encode_step_1", "kspace_encode_step_2", "average", "segment")
USER_COUNTERS = tuple(f"user_{index}" for index in range(8))
POSITION_TOLERANCE_MM = 0.1
DIRECTION_TOLERANCE = 1e-3


def is_mrd_group(member: h5py.HLObject) -> bool:
    """Return whether ``member`` is an HDF5 group with an ISMRMRD header and readouts."""
    import h5py

    return isinstance(member, h5py.Group) and {"xml", "data"} <= member.keys()


def read_mrd(group: h5py.Group, path: Path) -> FileContents:
    """Read k-space as ``(..., coils, partitions, readout, phase)``, averaging repeated lines.

    Parameters
    ----------
    group
        The group with the datasets ``xml`` and ``data``.
    path
        The file, for error messages.
    """
    encoding = Encoding.parse(read_dataset(get_local_member(group, "xml")), path)
    records = read_dataset(get_local_member(group, "data"))
    noise_records = records[has_any_flag(records, NOISE_FLAG)]
    is_first_encoding = records["head"]["encoding_space_ref"] == 0
    records = records[~has_any_flag(records, *NON_IMAGING_FLAGS) & is_first_encoding]
    is_calibration = has_any_flag(records, CALIBRATION_FLAG)
    is_calibration &= ~has_any_flag(records, CALIBRATION_AND_IMAGING_FLAG)
    lines = records[~is_calibration] if encoding.has_separate_calibration else records
    if not len(lines):
        raise Error(f"{path} holds no readouts of an image.")
    ndim = 3 if encoding.encoded_shape[0] > 1 else 2
    counters, slice_headers = _find_counters(lines["head"], encoding)
    data = assemble_kspace(lines, counters, encoding, ndim)
    coil_count = data.shape[-ndim - 1]

    # Coil maps come from the separate calibration lines, or else from all frames of a slice.
    calibration = None
    if coil_count > 1 and len(lines) < len(records):
        calibration_lines = records[is_calibration]
        calibration_encoding = recenter_encoding(calibration_lines, encoding)
        calibration = assemble_calibration(calibration_lines, counters, calibration_encoding, ndim)
    elif coil_count > 1 and counters.keys() - {"slice"}:
        calibration = assemble_calibration(lines, counters, encoding, ndim)
    if calibration is not None:
        calibration = np.broadcast_to(calibration, data.shape)

    slice_spacing = _compute_slice_spacing(slice_headers)
    geometry = encoding.compute_geometry(ndim, tuple(counters), slice_spacing)
    shape = encoding.compute_image_shape()[-ndim:]
    affine = None
    # The slabs of a 3-D scan are a stack axis, which one affine cannot position.
    is_regular = len(slice_headers) == 1 or (ndim == 2 and slice_spacing > 0)
    if geometry.spacing and is_regular:
        spacing = (encoding.slice_thickness or 1, *geometry.spacing)[-3:]
        if _is_stationary(lines["head"], slice_headers, spacing[0]):
            affine = _compute_affine(slice_headers[0], spacing, (1, *shape)[-3:])
    arguments = {
        "data": data if coil_count > 1 else data.squeeze(-ndim - 1),
        "coil_axis": -ndim - 1 if coil_count > 1 else None,
        "ndim": ndim,
        "shape": None if shape == data.shape[-ndim:] else shape,
        "noise_covariance": _compute_noise_covariance(noise_records, coil_count),
        "calibration": calibration,
        "affine": affine,
        "geometry": geometry,
    }
    return FileContents(kind="mri", arguments=arguments)


def _find_counters(headers: np.ndarray, encoding: Encoding) -> tuple[Counters, np.ndarray]:
    """Return the counters that form stack axes, and the first header of each slice in order."""
    names = list(STACK_COUNTERS)
    if encoding.diffusion_counter in ("average", "segment", *USER_COUNTERS):
        names.insert(0, encoding.diffusion_counter)
    for name in USER_COUNTERS:
        if _separates_images(headers, name, names):
            names.insert(-1, name)
    counters = {name: np.unique(get_counter(headers, name)) for name in names}
    slice_headers = headers[np.unique(headers["idx"]["slice"], return_index=True)[1]]
    # Slices are often interleaved, so they are sorted along their normal.
    order = np.argsort(slice_headers["position"] @ headers["slice_dir"][0], kind="stable")
    counters["slice"] = counters["slice"][order]
    varying_counters = {name: values for name, values in counters.items() if len(values) > 1}
    return varying_counters, slice_headers[order]


def _separates_images(headers: np.ndarray, name: str, stack_names: list[str]) -> bool:
    """Return whether the values of the counter ``name`` repeat the same lines.

    Sequences also use user counters to label shots or single readouts of one image.
    """
    values = get_counter(headers, name)
    value_count = len(np.unique(values))
    if value_count == 1:
        return False
    columns = [get_counter(headers, other) for other in (*stack_names, *LINE_COUNTERS)]
    line_count = np.unique(columns, axis=1).shape[1]
    repeat_factor = np.unique([*columns, values], axis=1).shape[1] / line_count
    return bool(repeat_factor > 1.1 and value_count <= 4 * repeat_factor)


def _get_directions(headers: np.ndarray | np.void) -> np.ndarray:
    """Return ``(..., 3, 3)``, whose columns are the readout, phase and slice directions."""
    return np.stack([headers["read_dir"], headers["phase_dir"], headers["slice_dir"]], axis=-1)


def _compute_slice_spacing(slice_headers: np.ndarray) -> float:
    """Return the distance in mm between parallel, aligned, equidistant slices, and else 0."""
    if len(slice_headers) == 1:
        return 0.0
    offsets = slice_headers["position"].astype(float) - slice_headers["position"][0]
    spacing = float(np.linalg.norm(offsets[-1])) / (len(offsets) - 1)
    directions = _get_directions(slice_headers)
    normal = directions[0, :, 2]
    step = spacing * normal if normal.any() else offsets[-1] / (len(offsets) - 1)
    is_parallel = np.allclose(directions, directions[0], 0, DIRECTION_TOLERANCE)
    is_equidistant = np.allclose(
        offsets, np.outer(range(len(offsets)), step), 0, POSITION_TOLERANCE_MM
    )
    return spacing if is_parallel and is_equidistant else 0.0


def _is_stationary(headers: np.ndarray, slice_headers: np.ndarray, tolerance_mm: float) -> bool:
    """Return whether every readout has its slice's position and, to about 6°, its orientation."""
    expected = slice_headers[find_indices(headers, "slice", slice_headers["idx"]["slice"])]
    is_in_position = np.allclose(headers["position"], expected["position"], 0, tolerance_mm / 2)
    return is_in_position and np.allclose(
        _get_directions(headers), _get_directions(expected), 0, 0.1
    )


def _compute_noise_covariance(noise_records: np.ndarray, coil_count: int) -> np.ndarray | None:
    if not len(noise_records):
        return None
    samples = np.concatenate([get_samples(record) for record in noise_records], axis=1)
    if len(samples) != coil_count or not samples.any():
        return None
    return samples.astype(complex) @ samples.conj().T / samples.shape[1]


def _compute_affine(
    header: np.void, spacing: tuple[float, ...], shape: tuple[int, ...]
) -> np.ndarray | None:
    """Return the RAS affine. The first slice's ``header`` gives its centre and axes in LPS."""
    center = header["position"]
    axes = _get_directions(header) * np.roll(spacing, -1)
    if not abs(np.linalg.det(axes)) > 0:
        return None
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes, center - axes @ (np.roll(shape, -1) // 2)])
    return np.diag([-1, -1, 1, 1]) @ affine
