"""Reading a measurement or a result from a file, an array or a layer."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from napari_unrolled_cs.api.assembly import (
    apply_read_options,
    assemble_measurement,
    build_measurement,
)
from napari_unrolled_cs.api.keywords import ReadKeywords
from napari_unrolled_cs.api.recipes import ReconstructionConfig, load_config
from napari_unrolled_cs.core.acquisition import Acquisition
from napari_unrolled_cs.core.errors import (
    Error,
    MissingInputError,
    UnknownModalityError,
    check_memory,
)
from napari_unrolled_cs.core.files import PathLike
from napari_unrolled_cs.core.lazy import is_lazy, load_array
from napari_unrolled_cs.core.measurement import Measurement, track_sources
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import get_read_options_type, get_readable_modalities
from napari_unrolled_cs.core.read_options import ReadOptions, Source
from napari_unrolled_cs.core.result import PaddedImage, Reconstruction
from napari_unrolled_cs.io import layers, registry, zarr_arrays
from napari_unrolled_cs.io.contents import FileContents
from napari_unrolled_cs.io.layer_files import find_stated_metadata
from napari_unrolled_cs.io.sources import as_path, resolve_array

_SELF_DESCRIBED_VARIABLE = "kspace"
"""Naming this variable of a fastMRI file selects the data that the file describes anyway."""


@track_sources
@registry.reuse_parsed_files()
def read(path: Source, *, recipe: Source = None, **options: Unpack[ReadKeywords]) -> Measurement:
    """Return the measurement in a file, or build one from an array or a napari layer.

    The options (hints) supply what the file does not store, and override what it does. An option
    of type *source* takes an array, a layer, a file, ``"file.mat:name"``, or the name of a
    variable beside the data.

    Parameters
    ----------
    path : path, array or layer
        A ``.ucs``, ``.mat``, ``.npy``, ``.npz``, ``.tif``, ``.h5``, ``.zarr``, ``.mrd`` or ``.cfl``
        file, an array or a layer. For a pair also an ENVI ``.hdr``, a list of files of bands, or
        a directory of GeoTIFFs.
    recipe : Reconstruction, layer, path or dict, optional
        A result whose read options and preprocessing are applied to these data.
    **options
        The options below, and those of any further modality that is registered.

    Other Parameters
    ----------------
    kind : str
        The modality: ``block-cs``, ``cassi``, ``mri``, ``pair`` or ``degraded``. Detected when absent.
    variable : str
        The name of the data in a file of several arrays.
    ignore : sequence of str
        The arrays of the file that are not what their names suggest.
    axes : str
        A letter for each axis of the data: ``y`` rows, ``x`` columns, ``c`` coils, channels or
        bands, ``m`` a block's readings, ``p`` real and imaginary parts. All others make a stack.
    noise : float
        The standard deviation of the noise, in the data's units. Estimated when absent.
    reference : source
        The ground truth, for scores only.
    dark : source or float
        Raw frames: the signal with no light, as a level, a frame or a stack.
    flat : source
        Raw frames: the signal in uniform light with no mask, as a frame or a stack.
    average : int or "all"
        Raw frames: how many consecutive frames to average into one.
    hot_pixels : source or "auto"
        Raw frames: the pixels to exclude. ``auto`` takes the outliers of the dark frame.
    saturation : float
        Raw frames: values at or above this one are excluded.
    matrix : source or "learned"
        Block CS: the sensing matrix ``(M, B·B)``, or its patterns ``(M, B, B)``.
    shape : sequence of int
        Block CS and MRI: the size to which the image is cropped.
    channel_axis : int
        Block CS and restoration: the axis of the data that holds channels.
    pairs : bool
        Block CS: whether readings alternate between positive and negative patterns. Detected
        from the matrix when absent.
    flattened : {"rows", "columns"}
        Block CS: how the matrix flattens a block. MATLAB's ``x(:)`` goes by columns.
    mask : source
        CASSI: the coded aperture. MRI and restoration: true where measured.
    step : float
        CASSI: pixels from one band to the next, or 0 for video. Inferred if the shapes determine it.
    wavelengths : source
        CASSI and fusion: in nm, as a list, a range such as ``"400:700"`` or a file.
    axis : int
        CASSI: the axis of dispersion, -1 for columns or -2 for rows.
    align_mask : bool
        CASSI: whether to shift the mask by up to a pixel if that fits the data. True when absent.
    coil_axis : int or "none"
        MRI: the axis of k-space that counts coils.
    coil_maps : source
        MRI: the coil sensitivities. Estimated when absent.
    map_sets : int
        MRI: the sets of coil maps, 2 for an object that wraps. Detected when absent.
    calibration : source
        MRI: k-space from which to estimate the coil maps.
    ndim : int
        MRI: 2 for slices, 3 for a volume.
    centered : bool
        MRI: whether the zero frequency is in the middle. Detected when absent.
    real : bool
        MRI: whether the object is known to be real. False when absent.
    parts_axis : int
        MRI: the axis of real and imaginary parts, in real-valued k-space.
    guide : source
        Fusion: the sharp image that guides the coarse or noisy one.
    response : source
        Fusion: the spectral response of the guide's channels. Estimated when absent.
    downsampling : {"area", "bicubic"} or float
        Fusion: the kernel, or the MTF gain of the coarse sensor. Estimated when absent.
    psf : source or float
        Restoration: the point spread function, or a Gaussian's standard deviation in pixels.
        Three axes make the data volumes, and a list gives one PSF for each channel. ``auto``
        computes it from the optics, and is the default for a file that states them.
    factor : int
        Restoration: the super-resolution factor. 1 when absent.
    missing : source
        Restoration: nonzero at the pixels to inpaint.
    boundary : {"unknown", "zero"}
        Restoration: whether the scene continues beyond the frame, or is black there.
    gain : float
        Restoration: the camera's counts for each photon, or 0 for Gaussian noise. Estimated when absent.
    offset : float
        Restoration: the value of the data with no light. Estimated when absent.
    separate_channels : bool
        Restoration: restore three channels one by one, not as colours. Decided by their noise when absent.
    keep_defects : bool
        Use saturated samples and outliers as they are, uncorrected.
    psf_pixel_size : sequence of float
        Restoration: that of the PSF in micrometres, ``(z, y, x)`` or ``(y, x)``. Its file's by default.
    keep_psf : bool
        Restoration: do not centre the PSF, resample it or remove its background.
    beads : bool
        Microscopy: whether ``psf`` shows several beads, which are aligned and averaged.
    numerical_aperture : float
        Microscopy: that of the objective. This and the next four override what the file states.
    wavelength : float or sequence of float
        Microscopy: the emission wavelength in nm, or one for each channel.
    refractive_index : float
        Microscopy: that of the immersion medium.
    microscope : {"widefield", "confocal", "spinning-disk", "light-sheet"}
        Microscopy: its type. ``widefield`` if the file states none.
    voxel_size : sequence of float
        Microscopy: ``(z, y, x)`` in micrometres, or ``(y, x)`` to deconvolve plane by plane.
    sample_refractive_index : float
        Microscopy: that of the sample, if it differs from the immersion medium's.
    depth : float
        Microscopy: the sample's distance from the coverslip, in micrometres.

    Returns
    -------
    Measurement
        The data with their forward model. The data of a large stack stay in their file.
    """
    try:
        return _read_as_stated(path, recipe, dict(options))
    except UnknownModalityError as error:
        if not (implied_options := error.implied_options):
            raise
    return _read_as_stated(path, recipe, {**options, **implied_options})


def read_for_method(
    method: str | None, source: Source, *, recipe: Source = None, **options: Unpack[ReadKeywords]
) -> Measurement:
    """Read as :func:`read` does, but give a denoising method undetected data as a plain image.

    Parameters
    ----------
    method
        The name of the method that will run, or None for the default.
    source, recipe, **options
        As in :func:`read`.
    """
    if not isinstance(method, str) or method not in METHODS or not METHODS[method].denoises:
        return read(source, recipe=recipe, **options)
    with suppress(UnknownModalityError):
        return _read_as_stated(source, recipe, dict(options))
    options["kind"] = next(
        name
        for name, modality in get_readable_modalities().items()
        if modality.read_hooks.accepts_plain_images
    )
    return read(source, recipe=recipe, **options)


def read_result(path: PathLike) -> Reconstruction:
    """Return a saved result.

    Parameters
    ----------
    path
        A ``.ucs`` file, or an ``.ome.zarr`` store, which is read lazily.
    """
    content = read_content(path)
    if not isinstance(content, Reconstruction):
        raise Error(f"{path} holds a measurement but no result. Read it and reconstruct it.")
    return content


def read_content(path: PathLike) -> Measurement | Reconstruction:
    """Return a saved file's result if it has one, and else its measurement.

    Parameters
    ----------
    path
        A ``.ucs`` file or an ``.ome.zarr`` store.
    """
    measurement, stored_result = registry.read_native_file(as_path(path))
    if stored_result is None:
        return measurement
    padded_image, report, recipe = stored_result
    return Reconstruction(padded_image, measurement, report, recipe, _compute_residual)


def is_plain_directory(path: Path) -> bool:
    """Return whether a path is a directory of files. A Zarr store counts as one file.

    Parameters
    ----------
    path
        It need not exist.
    """
    return (
        os.path.isdir(path)
        and path.suffix.lower() != zarr_arrays.SUFFIX
        and not registry.is_native_file(path)
    )


@track_sources
@registry.reuse_parsed_files()
def _read_as_stated(source: Source, recipe: Source, values: dict[str, Any]) -> Measurement:
    """Read with the options ``values`` and those of ``recipe``, but none that metadata imply."""
    if recipe is not None:
        return _read_with_recipe(source, load_config(recipe), values)
    return _read_source(source, values)


def _read_source(source: Source, values: dict[str, Any]) -> Measurement:
    options = get_read_options_type().parse_options("reading", values)
    is_path = isinstance(source, str | os.PathLike)
    is_directory = is_path and is_plain_directory(as_path(source))
    for modality in get_readable_modalities().values():
        hooks = modality.read_hooks
        if is_directory:
            if (arguments := hooks.read_directory(as_path(source))) is not None:
                return build_measurement(modality, arguments, options, source)
        elif hooks.accepts_unloaded_source(source, options):
            description = source if is_path else "the data"
            arguments = {"data": source}
            if layers.is_layer(source):
                acquisition = layers.get_acquisition(source)
                if acquisition == Acquisition():
                    acquisition = find_stated_metadata(source).acquisition
                arguments["acquisition"] = acquisition
            return build_measurement(modality, arguments, options, description)
    if layers.is_layer(source):
        return _read_layer(source, options)
    if is_path:
        return _read_file(as_path(source), options)
    return assemble_measurement({"": resolve_array(source, "data")}, options, "the array")


def _read_with_recipe(
    source: Source, config: ReconstructionConfig, overrides: dict[str, Any]
) -> Measurement:
    if isinstance(source, str | os.PathLike):
        is_preprocessed = registry.is_native_file(as_path(source))
    else:
        is_preprocessed = layers.is_layer(source) and layers.get_layer_content(source) is not None
    if is_preprocessed:
        return _read_source(source, overrides)
    values = config.merge_read_options(overrides)
    try:
        return _read_source(source, values)
    except MissingInputError:
        return _read_source(source, config.forward_model_options | values)


def _read_file(path: Path, options: ReadOptions) -> Measurement:
    if registry.is_native_file(path):
        measurement = apply_read_options(registry.read_native_file(path, result=False)[0], options)
    else:
        is_raw = (
            options.variable not in (None, _SELF_DESCRIBED_VARIABLE) or options.axes is not None
        )
        contents = registry.read_file(path, raw=is_raw)
        if contents.measurement is None:
            measurement = assemble_measurement(contents, options, path)
        else:
            measurement = apply_read_options(contents.measurement, options)
    if measurement.stack_shape or not is_lazy(measurement.data):
        return measurement
    # A single lazy frame would be read in full at every use.
    check_memory(measurement.data.nbytes, f"The one frame of {path}")
    return replace(measurement, data=load_array(measurement.data))


def _read_layer(layer: layers.Layer, options: ReadOptions) -> Measurement:
    layer_data, attributes, _ = layer.as_layer_data_tuple()
    if layers.get_layer_metadata(layer_data, attributes):
        return apply_read_options(layers.resolve_measurement(layer), options)
    values = resolve_array(layer, "data")
    data_name = options.variable or ""
    arrays = {data_name: values}
    if file_variable := layers.get_file_variable(layer):
        data_name = file_variable.name
        arrays = dict(file_variable.variables)
        # A vector's layer has an extra axis. A cube's may be transposed and a complex array's
        # shows only magnitudes, so those come from the file.
        if values.ndim < 3 and arrays[data_name].dtype.kind != "c":
            arrays[data_name] = values.reshape(arrays[data_name].shape)
    geometry = None
    stated = find_stated_metadata(layer)
    if tuple(arrays[data_name].shape) == tuple(values.shape):
        needs_voxel_size = any(
            modality.read_hooks.needs_voxel_size(options)
            for modality in get_readable_modalities().values()
        )
        geometry = stated.complete_geometry(layers.get_geometry(attributes), needs_voxel_size)
        if layer.rgb:
            geometry = geometry.with_axis(layer.ndim)
    options = options.model_copy(update={"variable": data_name or None})
    contents = FileContents(arrays, acquisition=stated.acquisition)
    return assemble_measurement(contents, options, f"the layer '{layer.name}'", geometry)


def _compute_residual(measurement: Measurement, padded_image: PaddedImage) -> np.ndarray:
    """Import torch only when the residual of a stored result is requested."""
    from napari_unrolled_cs.inference.residual import compute_residual

    return compute_residual(measurement, padded_image)
