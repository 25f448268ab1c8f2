"""Simulating the measurement of an image."""

import os
import pkgutil
from typing import Unpack

import numpy as np

from napari_unrolled_cs.api.keywords import SimulationKeywords
from napari_unrolled_cs.api.read import read, read_content
from napari_unrolled_cs.core.arrays import as_numeric_array, format_shape
from napari_unrolled_cs.core.errors import Error, wrap_memory_errors
from napari_unrolled_cs.core.measurement import Measurement, track_sources
from napari_unrolled_cs.core.modality import get_modality, get_simulations
from napari_unrolled_cs.core.provenance import record_sources
from napari_unrolled_cs.core.read_options import Source
from napari_unrolled_cs.io import layers, registry, variables
from napari_unrolled_cs.io.sources import resolve_array, split_variable_path


@track_sources
@registry.reuse_parsed_files()
def simulate(
    image: Source, kind: str = "block-cs", **options: Unpack[SimulationKeywords]
) -> Measurement:
    """Apply a forward model to an image, ``y = A x + n``, and keep ``x`` as the reference.

    ``A`` is the operator that reconstruction uses, in double precision on the CPU.

    Parameters
    ----------
    image : array, path or layer
        ``(..., H, W)``, or ``(..., H, W, 3)`` for colour. It is measured in its own units, so an
        8-bit image ranges up to 255.
    kind
        ``block-cs``; ``cassi`` for a coded snapshot of a cube or a clip; ``pair``; ``blur``,
        ``inpaint`` or ``downsample``; or ``mri``, which also takes fully sampled k-space.
    **options
        Those below that apply to ``kind``, or those of a further modality that is registered.

    Other Parameters
    ----------------
    noise : float
        The standard deviation of Gaussian noise, in the measurement's units. Default 0.
    salt_and_pepper : float
        The fraction of the image's pixels set to black or white before measuring. Default 0.
    seed : int
        The seed of the noise and of a random mask or matrix. Default 0.
    channel_axis : int
        ``block-cs``, ``blur``, ``inpaint``, ``downsample``: the image's axis of colours. A last
        axis of 3 or 4 is one when absent.
    band_axis : int
        ``cassi``, ``pair``: the cube's axis of bands. The shorter of -3 and -1 when absent.
    matrix : str, path or array
        ``block-cs``: ``learned`` (default), ``gaussian``, ``hadamard``, ``binary`` or your own.
    ratio : float
        Measurements for each pixel. Default 0.1 for ``block-cs`` and 0.25 for ``mri``.
    block_size : int
        ``block-cs``: the side of a block in pixels. Default 32.
    order : str
        ``block-cs``: the order of Hadamard patterns. Default ``sequency``.
    mask : str, path or array
        ``cassi``: ``binary`` (default) or your own. ``mri``: ``radial`` (default), ``random``,
        ``cartesian``, ``equispaced``, ``poisson`` or your own. ``inpaint``: true where measured.
    step : float
        ``cassi``: pixels from one band to the next, or 0 for video. Default 2.
    openness : float
        ``cassi``: the open fraction of a random mask. Default 0.5.
    wavelengths : sequence of float, str or path
        ``cassi``, ``pair``: in nm, as a list, a range such as ``"400:700"`` or a file.
    axis : int
        ``cassi``: the axis of dispersion, -1 (default) for columns or -2 for rows.
    coils : int
        ``mri``: the number of coils around an image. Default 1.
    calibration_lines : int
        ``mri``: the central lines, or the side of a central square, to sample. 8% when absent.
    real : bool
        ``mri``: whether the object is known to be real. True for a real image and one coil.
    factor : int
        The downsampling factor. Default 4 for ``pair`` and 2 for ``downsample``.
    response : str, path or array
        ``pair``: the guide's spectral response, ``pan`` (default), ``rgb`` or your own.
    downsampling : {"area", "bicubic"} or float
        ``pair``: the kernel, or the MTF gain of the coarse sensor. Default ``area``.
    psf : float, path or array
        ``blur``, ``downsample``: the point spread function, or a Gaussian's standard deviation
        in pixels. Default 1.6 for ``blur``.
    boundary : {"unknown", "zero"}
        ``blur``: whether the scene continues beyond the frame (default), or is black there.
    missing : float
        ``inpaint``: the fraction of pixels that are removed at random. Default 0.5.

    Returns
    -------
    Measurement
        The simulated data, with ``image`` as their reference.
    """
    simulations = get_simulations()
    if kind not in simulations:
        raise Error(f"Cannot simulate {kind!r}. Choose from: {', '.join(simulations)}.")
    spec = simulations[kind]
    parsed_options = spec.options.parse_options(f"simulating {kind}", dict(options))
    if spec.undersampler is not None:
        measurement = _find_measurement(image)
        if measurement is not None and spec in get_modality(measurement).simulations:
            return pkgutil.resolve_name(spec.undersampler)(measurement, parsed_options)
    dtype_kinds = "biufc" if spec.accepts_complex_images else "biuf"
    pixels = as_numeric_array(resolve_array(image, "image"), "image", dtype_kinds)
    if len(pixels.shape) < 2:
        raise Error(f"An image needs rows and columns, but this is {format_shape(pixels.shape)}.")
    with wrap_memory_errors("Simulate a smaller image, or fewer frames."):
        if isinstance(pixels, np.ndarray):
            pixels = pixels.copy()  # the reference must not change with the user's array
        return pkgutil.resolve_name(spec.simulator)(pixels, parsed_options, image)


def _find_measurement(source: Source) -> Measurement | None:
    """Return the measurement that a source is, shows or stores, or None for an image or a result."""
    if isinstance(source, str | os.PathLike):
        path, variable_name = split_variable_path(source)
        if variable_name is not None:
            return None
        if registry.is_native_file(path):
            source = read_content(path)
        elif (source := (contents := registry.read_file(path)).measurement) is None:
            data = variables.find_variable(contents, "data")
            source = read(path) if data is not None and data.dtype.kind == "c" else None
    elif layers.is_layer(source) and layers.get_layer_content(source):
        source = layers.resolve_content(source)
        record_sources(layers.resolve_measurement(source).source_files)
    return source if isinstance(source, Measurement) else None
