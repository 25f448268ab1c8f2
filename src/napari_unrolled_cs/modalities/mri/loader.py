"""Building k-space from a file's arrays and the read options."""

from dataclasses import replace

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.errors import MissingInputError
from napari_unrolled_cs.io.sources import resolve_array
from napari_unrolled_cs.modalities.mri import fft, sampling
from napari_unrolled_cs.modalities.mri.measurement import KSpace


def build_measurement(arguments: Arguments, source: object) -> KSpace:
    """Build k-space, and raise `MissingInputError` if its axes are ambiguous.

    Parameters
    ----------
    arguments
        Those of `KSpace`, ``parts_axis`` and ``has_matlab_layout``. ``coil_axis`` may be
        ``"none"``, and ``centered`` is detected when absent.
    source
        The name of the data's origin, for error messages.
    """
    has_coil_option = "coil_axis" in arguments
    coil_option = arguments.pop("coil_axis", None)
    has_matlab_layout = arguments.pop("has_matlab_layout", False)
    ndim = arguments.get("ndim")
    data, coil_axis = fft.join_complex_parts(
        arguments.pop("data"),
        coil_option if isinstance(coil_option, int) else None,
        arguments.pop("parts_axis", None),
    )
    for name in ("mask", "coil_maps", "calibration"):
        if arguments.get(name) is not None:
            arguments[name] = resolve_array(arguments[name], name)
    if not has_coil_option:
        data = data.reshape([size for size in data.shape if size > 1] or data.shape)
        if len(data.shape) > 2 and ndim is None:
            raise MissingInputError(
                f"The k-space in {source} is {format_shape(data.shape)}. Say which axis counts "
                "coils with coil_axis= (--coil-axis), or give 'none' for one coil. A volume needs "
                "ndim=3 (--ndim). If the axes of frequency are not the last, name all with "
                "axes= (--axes), such as yxczt."
            )
    if "centered" not in arguments and len(data.shape) >= 2:
        arguments["centered"] = KSpace(data, np.ones(1), coil_axis, ndim=ndim or 2).looks_centered
    kspace = KSpace(data, coil_axis=coil_axis, **arguments)
    sizes = kspace.stack_shape + kspace.grid
    if has_matlab_layout and kspace.stack_shape and min(sizes[:2]) > sizes[-1]:
        raise MissingInputError(
            f"The k-space in {source} is {format_shape(data.shape)}, and its first axes may be "
            "those of frequency, as is usual in MATLAB. Name the axes with axes= (--axes), such "
            "as yxczt or zcyx."
        )
    if arguments.get("mask") is None or not kspace.centered:
        return kspace
    return _align_mask(kspace)


def _align_mask(kspace: KSpace) -> KSpace:
    """Centre a mask that has its zero frequency in the corner."""
    centred_mask = sampling.centre_mask(kspace.sampling_mask, kspace.ndim)
    if centred_mask is kspace.sampling_mask:
        return kspace
    # A mask whose centre is sparse by chance must stay where the samples are.
    first_index = (0,) * len(kspace.stack_shape)
    return max(
        replace(kspace, mask=centred_mask),
        kspace,
        key=lambda candidate: np.count_nonzero(candidate.load_coil_frame(first_index)),
    )
