"""The table of file formats. A new format is one module and one row here."""

from functools import partial
from pathlib import Path

from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io import (
    cfl,
    envi,
    hdf5,
    image,
    jpeg2000,
    leica,
    mat,
    nifti,
    nikon,
    npy,
    ome_zarr,
    rasters,
    spas,
    text,
    tiff,
    tiff_writer,
    ucs,
    zarr_arrays,
    zeiss,
)
from napari_unrolled_cs.io.file_format import Format
from napari_unrolled_cs.io.file_sets import find_raster_output_set


def _write_store(path: Path, result: Reconstruction) -> None:
    from napari_unrolled_cs.io.ome_zarr_writer import write_store  # imports zarr

    write_store(path, result)


FORMATS: list[Format] = [
    Format(
        ucs.SUFFIXES,
        write=ucs.write_ucs,
        write_measurement=ucs.write_ucs,
        read_native=ucs.read_ucs,
        has_named_arrays=True,
        is_incomplete=ucs.is_incomplete,
    ),
    Format(
        (zarr_arrays.SUFFIX,),
        zarr_arrays.read_zarr,
        _write_store,
        detect=ome_zarr.is_result_store,
        read_native=ome_zarr.read_store,
        has_named_arrays=True,
        check_store=ome_zarr.check_target,
    ),
    Format((zarr_arrays.SUFFIX,), zarr_arrays.read_zarr, has_named_arrays=True),
    Format(
        rasters.TIFF_SUFFIXES,
        tiff.read_tiff,
        tiff_writer.write_tiff,
        read_raster=tiff.read_geotiff,
        find_input_set=tiff.find_input_set,
        find_output_set=find_raster_output_set,
        is_incomplete=tiff_writer.is_incomplete,
    ),
    Format((".nd2",), nikon.read_nd2),
    Format((".lif",), leica.read_lif, has_named_arrays=True),
    Format((".czi",), zeiss.read_czi, has_named_arrays=True),
    Format((".png",), image.read_image, image.write_png, find_output_set=find_raster_output_set),
    Format((".jpg", ".jpeg", ".bmp"), image.read_image),
    Format(
        (".jp2",),
        jpeg2000.read_jpeg2000,
        read_raster=jpeg2000.read_raster,
        find_input_set=jpeg2000.find_input_set,
    ),
    Format((".npy",), npy.read_npy, npy.write_npy),
    Format(
        (".npz",),
        spas.read_npz,
        has_named_arrays=True,
        has_wavelengths=True,
        find_input_set=spas.find_input_set,
    ),
    Format(
        (".mat",),
        mat.read_mat,
        mat.write_result,
        mat.write_measurement,
        recover_arrays=mat.recover_arrays,
        has_named_arrays=True,
        has_wavelengths=True,
        is_incomplete=mat.is_incomplete,
        is_preserved_by=mat.is_preserved_by,
    ),
    Format(
        hdf5.SUFFIXES,
        hdf5.read_hdf5,
        read_raw=hdf5.read_datasets,
        recover_arrays=hdf5.recover_arrays,
        has_named_arrays=True,
    ),
    Format(
        (".cfl",),
        cfl.read_cfl,
        cfl.write_cfl,
        cfl.write_cfl,
        detect=cfl.is_bart_file,
        read_raw=cfl.read_array,
        find_input_set=cfl.find_input_set,
        find_output_set=cfl.find_output_set,
        is_preserved_by=cfl.is_preserved_by,
    ),
    Format(
        (".hdr",),
        envi.read_envi,
        envi.write_envi,
        read_raster=envi.read_envi_raster,
        has_wavelengths=True,
        find_input_set=envi.find_input_set,
        find_output_set=envi.find_output_set,
    ),
    Format(
        (".nii", ".nii.gz"),
        write=nifti.write_nifti,
        write_complex=partial(nifti.write_nifti, complex_values=True),
    ),
    Format(text.SUFFIXES, text.read_table),
]
"""The first match reads a file, so a row with ``detect`` precedes those that share its suffix."""
