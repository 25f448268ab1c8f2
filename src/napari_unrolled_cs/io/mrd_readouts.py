"""The placement of ISMRMRD readouts in a Cartesian k-space array."""

import math

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import check_memory
from napari_unrolled_cs.io.mrd_header import Encoding

REVERSE_FLAG = 22
MAX_ACCELERATION = 1000
"""Above the acceleration of any real acquisition, or of its calibration lines alone."""
MAX_OVERSHOOT_FRACTION = 0.1
"""Of the matrix size. Lines up to this far outside are dropped, and any further is an error."""
MIN_ECHO_ENERGY_RATIO = 4
"""The evidence needed to read ``center_sample`` of reversed readouts as already mirrored."""
Counters = dict[str, np.ndarray]
"""The values of each counter that forms a stack axis, in the order of that axis."""


def has_any_flag(records: np.ndarray, *flags: int) -> np.ndarray:
    """Return whether each of ``records`` has one of ``flags``, which are numbered from 1."""
    bit_mask = np.uint64(sum(1 << flag - 1 for flag in flags))
    return np.asarray(records["head"]["flags"] & bit_mask, bool)


def get_samples(record: np.void) -> np.ndarray:
    """Return the ``(coils, samples)`` of the readout ``record``, in stored order."""
    samples = np.asarray(record["data"], np.float32).view(np.complex64)
    return samples.reshape(record["head"]["active_channels"], -1)


def get_counter(headers: np.ndarray, name: str) -> np.ndarray:
    """Return the counter ``name`` of ``headers``: a field of ``idx``, or ``user_0`` to ``user_7``."""
    if name.startswith("user_"):
        return np.asarray(headers["idx"]["user"][:, int(name.removeprefix("user_"))], int)
    return np.asarray(headers["idx"][name], int)


def find_indices(headers: np.ndarray, name: str, values: np.ndarray) -> np.ndarray:
    """Return the index in ``values`` of the counter ``name`` of each of ``headers``."""
    return np.asarray((get_counter(headers, name)[:, None] == values).argmax(axis=1))


def assemble_kspace(
    records: np.ndarray, counters: Counters, encoding: Encoding, ndim: int
) -> np.ndarray:
    """Return centred, zero-filled ``(*stack, coils, *grid)``, averaging repeated samples.

    Parameters
    ----------
    records
        The readouts.
    counters
        The stack axes.
    encoding
        The matrix size and the centre lines.
    ndim
        The number of encoded axes: 2 or 3.
    """
    headers = records["head"]
    stack_shape = tuple(map(len, counters.values()))
    shape = (*stack_shape, int(headers["active_channels"][0]), *encoding.encoded_shape)
    float_count = sum(map(len, records["data"]))
    if math.prod(shape) > MAX_ACCELERATION * float_count // 2 + 2**20:
        raise ValueError(
            f"its header asks for {format_shape(shape)} samples, and it has {float_count // 2}"
        )
    check_memory(12 * math.prod(shape), f"K-space of {format_shape(shape)}, as the header has it,")
    sums = np.zeros(shape, np.complex64)
    counts = np.zeros((*stack_shape, 1, *encoding.encoded_shape), np.float32)
    partition_count, readout_size, line_count = encoding.encoded_shape
    indices = [find_indices(headers, name, values) for name, values in counters.items()]
    indices += _compute_line_indices(headers, encoding)
    is_reversed = has_any_flag(records, REVERSE_FLAG)
    mirrors_center = not _has_mirrored_centers(records[is_reversed])
    for record, needs_reversal, (*frame_index, partition, line) in zip(
        records, is_reversed, np.transpose(indices).tolist(), strict=True
    ):
        if not (0 <= partition < partition_count and 0 <= line < line_count):
            continue
        samples, center = _orient_readout(record, needs_reversal, mirrors_center)
        offset = readout_size // 2 - center
        start = max(0, -offset)
        stop = min(samples.shape[1], readout_size - offset)
        if start >= stop:
            raise ValueError(
                f"a readout with center_sample={record['head']['center_sample']} has no sample "
                f"inside a matrix of {readout_size}"
            )
        index = (*frame_index, slice(None), partition, slice(offset + start, offset + stop), line)
        sums[index] += samples[:, start:stop]
        counts[index] += 1
    sums /= np.maximum(counts, 1)
    return encoding.zero_fill(sums if ndim == 3 else sums[..., 0, :, :], ndim)


def _compute_line_indices(headers: np.ndarray, encoding: Encoding) -> list[np.ndarray]:
    """Return the partition and the line of each readout. They can be just outside the matrix."""
    indices = []
    sizes = encoding.encoded_shape[::2]
    for step, size, center in zip((2, 1), sizes, encoding.center_indices, strict=True):
        counter = get_counter(headers, f"kspace_encode_step_{step}")
        index = counter + (size // 2 - center if center else 0)
        tolerance = math.ceil(MAX_OVERSHOOT_FRACTION * size) if size > 1 else 0
        if index.min() < -tolerance or index.max() >= size + tolerance:
            raise ValueError(
                f"lines {counter.min()} to {counter.max()} about {center} "
                f"do not fit a matrix of {size}"
            )
        indices.append(index)
    return indices


def _orient_readout(
    record: np.void, is_reversed: bool, mirrors_center: bool
) -> tuple[np.ndarray, int]:
    """Return the undiscarded samples by increasing frequency, and the index of zero frequency."""
    header = record["head"]
    samples = get_samples(record)
    sample_count = samples.shape[1]
    center = int(header["center_sample"]) or sample_count // 2  # 0 is the unset value
    start = int(header["discard_pre"])
    stop = max(sample_count - int(header["discard_post"]), 0)
    samples = samples[:, start:stop]
    if not is_reversed:
        return samples, center - start
    # Converters give both polarities of a symmetric echo the nominal centre, sample_count // 2.
    if mirrors_center and center != sample_count // 2:
        center = sample_count - 1 - center
    return samples[:, ::-1], center - (sample_count - stop)


def _has_mirrored_centers(reversed_records: np.ndarray) -> bool:
    """Return whether the echoes show that ``center_sample`` counts from the last stored sample."""
    stored_energy = 0.0
    mirrored_energy = 0.0
    for record in reversed_records:
        samples = get_samples(record)
        center = int(record["head"]["center_sample"])
        window = slice(max(center - 2, 0), center + 3)
        stored_energy += np.square(np.abs(samples[:, window]), dtype=float).sum()
        mirrored_energy += np.square(np.abs(samples[:, ::-1][:, window]), dtype=float).sum()
    return bool(mirrored_energy > MIN_ECHO_ENERGY_RATIO * stored_energy)
