"""Reading the containers, names and axis orders that other programs write."""

import json

import numpy as np
import pymatreader
import pytest
import scipy.linalg
import scipy.sparse
import tifffile
from helpers import (
    compute_centred_fft,
    compute_relative_error,
    make_coil_maps,
    measure_blocks_reference,
    measure_cassi_reference,
    save_arrays,
)

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.main import main
from napari_unrolled_cs.io import lazy as io_lazy
from napari_unrolled_cs.io import variables

CONTAINERS = [
    "a.mat",
    "v73.mat",
    "A.MAT",
    "a.npz",
    "a.H5",
    "a.zarr",
    "v2.ZARR",
    "café au lait 1.5.mat",
]
VARIANTS = {
    "capitals": lambda name, array: (name.upper(), array),
    "big-endian": lambda name, array: (name, array.astype(array.dtype.newbyteorder(">"))),
    "integers": lambda name, array: (
        name,
        array if array.dtype.kind == "c" else array.astype("i4"),
    ),
    "leading": lambda name, array: (name, array[None, None]),
    "trailing": lambda name, array: (name, array[..., None]),
    "column-major": lambda name, array: (name, np.asfortranarray(array)),
}


@pytest.fixture(scope="module")
def arrays_by_kind(camera_image):
    """For each kind, a file's arrays, all integer-valued."""
    rng = np.random.default_rng(0)
    scene = np.rint(255 * camera_image[:32, :48])
    phi = rng.integers(0, 2, (20, 64)) * 1.0
    mask = rng.integers(0, 2, (32, 48)) * 1.0
    bands = scene * np.arange(1, 29)[:, None, None]
    return {
        "block-cs": {"y": measure_blocks_reference(scene, phi), "phi": phi},
        "cassi": {"meas": measure_cassi_reference(bands, mask, 2), "mask": mask},
        "mri": {"kspace": compute_centred_fft(scene) * mask, "mask": mask},
        "pair": {"ms": bands[:5, ::4, ::4], "pan": scene},
        "degraded": {"data": scene, "psf": np.array([[1.0, 2, 1], [2, 4, 2], [1, 2, 0]])},
    }


@pytest.mark.parametrize("kind", ["block-cs", "cassi", "mri", "pair", "degraded"])
def test_every_container_and_variant_gives_the_same_result(arrays_by_kind, tmp_path, kind):
    expected = ucs.reconstruct(
        ucs.read(save_arrays(tmp_path / "clean.npz", **arrays_by_kind[kind])), "linear"
    )
    assert expected.measurement.kind == kind
    cases = [(name, arrays_by_kind[kind]) for name in CONTAINERS]
    for name in ("b.npz", "b.h5"):
        cases += [
            (name, dict(variant(*item) for item in arrays_by_kind[kind].items()))
            for variant in VARIANTS.values()
        ]
    for name, arrays in cases:
        image = ucs.reconstruct(ucs.read(save_arrays(tmp_path / name, **arrays)), "linear").image
        assert image.shape == expected.image.shape, (name, [a.shape for a in arrays.values()])
        assert compute_relative_error(image, expected.image) < 1e-4, (
            name,
            [(a.shape, a.dtype) for a in arrays.values()],
        )


@pytest.mark.parametrize("suffix", [".npy", ".NPY", ".tif", ".mat"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_data_and_mask_in_separate_files(arrays_by_kind, tmp_path, suffix, variant):
    data, mask = (
        save_arrays(tmp_path / f"{name} é{suffix}", **dict([VARIANTS[variant](name, array)]))
        for name, array in arrays_by_kind["cassi"].items()
    )
    snapshot = ucs.read(data, mask=mask)
    np.testing.assert_array_equal(snapshot.data, arrays_by_kind["cassi"]["meas"])
    np.testing.assert_array_equal(snapshot.mask, arrays_by_kind["cassi"]["mask"])


def test_version_7_3_reads_like_version_5_and_like_pymatreader(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {
        "z": rng.random((5, 7, 3)) + 1j * rng.random((5, 7, 3)),
        "flags": rng.random((4, 6)) > 0.5,
        "counts": np.arange(6, dtype="u2").reshape(1, 6),
        "setup": {"gain": np.float32([[2, 3], [4, 5]]), "name": "camera"},
        "title": "run 7",
        "nothing": np.zeros((0, 0)),
    }
    v5_arrays, v73_arrays = (
        variables.read_variables(save_arrays(tmp_path / name, **arrays))
        for name in ("v5.mat", "v73.mat")
    )
    assert v5_arrays.keys() == v73_arrays.keys() == {"z", "flags", "counts", "setup.gain"}
    for name in v5_arrays:
        np.testing.assert_array_equal(v73_arrays[name], v5_arrays[name], strict=True)
    np.testing.assert_array_equal(v73_arrays["z"], arrays["z"])
    np.testing.assert_array_equal(v73_arrays["z"], pymatreader.read_mat(tmp_path / "v73.mat")["z"])


def test_a_sparse_matrix_of_version_7_3(tmp_path):
    import h5py

    matrix = scipy.sparse.random_array((5, 16), density=0.3, format="csc", rng=0)
    with h5py.File(save_arrays(tmp_path / "v73.mat", y=np.ones(5)), "a") as file:
        group = file.create_group("phi")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(5))
        group.update(
            data=matrix.data, ir=matrix.indices.astype("u8"), jc=matrix.indptr.astype("u8")
        )
    expected = pymatreader.read_mat(tmp_path / "v73.mat")["phi"].toarray()
    np.testing.assert_array_equal(ucs.read(tmp_path / "v73.mat").matrix, expected)


def test_arrays_with_unknown_names_are_assigned_by_options(arrays_by_kind, tmp_path, capsys):
    y, phi = arrays_by_kind["block-cs"].values()
    path = save_arrays(
        tmp_path / "run.mat", first=y, second=phi, label=np.arange(9), shape=np.ones((3, 3))
    )
    with pytest.raises(ucs.Error, match=r"first \(4×6×20\), second \(20×64\).*--variable"):
        ucs.read(path)
    with pytest.raises(ucs.Error, match=r"shape .* not a plain number.*--ignore"):
        ucs.read(path, variable="first", matrix="second")
    for matrix in ("SECOND", f"{path}:second"):
        measurement = ucs.read(path, variable="first", matrix=matrix, ignore=["label", "shape"])
        np.testing.assert_array_equal(measurement.matrix, phi)
    assert main(["info", str(path), "--matrix", "second", "--ignore", "label,shape"]) == 0
    printed = capsys.readouterr().out
    for line in (
        "first (4×6×20), float64: the data",
        "float64: the matrix",
        "int64: not used",
        "32×48",
    ):
        assert line in printed
    with pytest.raises(ucs.Error, match="no 'third'"):
        ucs.read(path, variable="first", matrix=f"{path}:third", ignore="shape,label")


def test_cmrxrecon_requires_axis_letters(tmp_path, complex_phantom):
    frames = complex_phantom * np.arange(1, 7).reshape(2, 3, 1, 1, 1)
    kspace = compute_centred_fft(
        frames * make_coil_maps(complex_phantom.shape)
    )  # time, slices, coils, rows, columns
    path = save_arrays(tmp_path / "v73.mat", kspace_sub04=kspace.transpose(3, 4, 2, 1, 0))
    for options in ({}, {"coil_axis": 2}):
        with pytest.raises(ucs.Error, match="--axes"):
            ucs.read(path, **options)
    measurement = ucs.read(path, axes="yxczt")
    np.testing.assert_array_equal(measurement.data, kspace)
    assert measurement.image_shape == (2, 3, 64, 56)
    assert measurement.geometry.axis_labels[:2] == ("t", "z")
    assert ucs.read(path, axes="yxczt", ndim=3).frame_shape == (3, 64, 56)
    with pytest.raises(ucs.Error, match="a letter of its own"):
        ucs.read(path, axes="yxc")


def test_axis_letters_transpose_data_and_masks(arrays_by_kind):
    y, phi = arrays_by_kind["block-cs"].values()
    np.testing.assert_array_equal(ucs.read(y.transpose(2, 1, 0), matrix=phi, axes="mxy").data, y)
    meas, mask = arrays_by_kind["cassi"].values()
    transposed = ucs.read(np.stack([meas.T] * 3, axis=1), mask=mask.T, axes="xty")
    np.testing.assert_array_equal(transposed.data, [meas] * 3)
    np.testing.assert_array_equal(transposed.mask, mask)
    assert ucs.read(np.ones((8, 9, 3)), psf=1, axes="yxt").colour_axis is None
    cube = np.arange(512.0).reshape(8, 8, 8)
    np.testing.assert_array_equal(
        ucs.read(cube, guide=np.ones((32, 32)), axes="yxc").data, np.moveaxis(cube, 2, 0)
    )


def test_a_cube_with_equal_sides_requires_axis_letters(tmp_path):
    with pytest.raises(ucs.Error, match="yxc or cyx"):
        ucs.read(
            save_arrays(tmp_path / "a.mat", lrhsi=np.ones((8, 8, 8)), hrmsi=np.ones((32, 32, 3)))
        )


def test_deepinvs_layouts(tmp_path, complex_phantom, cube):
    kspace = compute_centred_fft(complex_phantom * make_coil_maps(complex_phantom.shape))
    maps = make_coil_maps(complex_phantom.shape)
    path = save_arrays(tmp_path / "k.npy", y=np.stack([kspace.real, kspace.imag])[None])
    measurement = ucs.read(path, axes="bpcyx", coil_maps=maps[None])
    assert (
        compute_relative_error(
            ucs.reconstruct(measurement, "linear", noise=0).image[0], complex_phantom
        )
        < 1e-3
    )
    mask = np.random.default_rng(0).integers(0, 2, (1, 12, 48, 80))
    y = measure_cassi_reference(cube[:12], mask[0], 1, axis=-2)[None, None] / 12
    snapshot = ucs.read(
        save_arrays(tmp_path / "y.npy", y=y), mask=save_arrays(tmp_path / "m.npy", m=mask)
    )
    assert snapshot.step == 1
    assert snapshot.axis == -2
    assert snapshot.image_shape == (12, 48, 80)


@pytest.mark.parametrize(
    "arrays",
    [
        {
            "trnOrg": (3, 16, 12),
            "trnCsm": (3, 4, 16, 12),
            "trnMask": (3, 16, 12),
            "tstOrg": (2, 16, 12),
        },
        {"img_expand": (16, 16, 28)},
        {"truth": (2, 16, 16, 28), "pred": (2, 16, 16, 28)},
        {"patch_save": (16, 16, 8)},
        {"phi": (10, 64), "Qinit": (64, 10)},
    ],
)
def test_files_without_measured_data_are_reported(tmp_path, arrays):
    path = save_arrays(
        tmp_path / "a.h5", **{name: np.ones(shape) for name, shape in arrays.items()}
    )
    with pytest.raises(ucs.Error, match=f"no measured data.*{min(arrays)}"):
        ucs.read(path)


def test_modls_images_are_measured_by_name(tmp_path, complex_phantom):
    mask = np.fft.ifftshift(np.abs(np.arange(56) - 28) < 12) * np.ones((64, 1))
    path = save_arrays(
        tmp_path / "dataset.h5",
        trnOrg=complex_phantom[None],
        tstOrg=np.stack([complex_phantom] * 2),
        tstMask=mask,
    )
    with pytest.raises(ucs.Error, match=r"file\.mat:name"):
        ucs.simulate(path, "mri")
    measurement = ucs.simulate(f"{path}:tstOrg", "mri", mask=path)
    assert measurement.image_shape == (2, 64, 56)
    np.testing.assert_array_equal(measurement.mask, np.fft.fftshift(mask))


def test_pancollection_scenes_form_a_stack(tmp_path):
    shapes = {
        "gt": (3, 4, 16, 16),
        "ms": (3, 4, 4, 4),
        "lms": (3, 4, 16, 16),
        "pan": (3, 1, 16, 16),
    }
    pair = ucs.read(
        save_arrays(tmp_path / "a.h5", **{name: np.ones(shape) for name, shape in shapes.items()})
    )
    assert pair.stack_shape == (3,)
    assert pair.channels == 1
    assert pair.reference.shape == (3, 4, 16, 16)


def test_spas_finds_its_patterns_in_the_metadata(tmp_path, camera_image):
    walsh_matrix = scipy.linalg.hadamard(8)
    walsh_matrix = walsh_matrix[np.argsort(np.abs(np.diff(walsh_matrix)).sum(axis=1))]
    order = np.random.default_rng(0).permutation(64)
    scene = camera_image[40:48, 40:48]
    signed = np.kron(walsh_matrix, walsh_matrix)[order]
    patterns = np.stack([signed > 0, signed < 0], axis=1).reshape(128, 64)
    path = save_arrays(
        tmp_path / "cat_spectraldata.npz",
        spectral_data=np.outer(patterns @ scene.ravel(), [1, 2]) + 700,
    )
    with pytest.raises(ucs.Error, match="without their sensing matrix"):
        ucs.read(path)
    metadata = [
        {"class_description": "Metadata", "pattern_prefix": "Walsh_8x8"},
        {
            "class_description": "Acquisition parameters",
            "patterns": str([2 * k + sign for k in order.tolist() for sign in (0, 1)]),
            "mask_index": "]",
        },
    ]
    (tmp_path / "cat_metadata.json").write_text(json.dumps(metadata))
    image = ucs.reconstruct(ucs.read(path), "linear", noise=0).image
    np.testing.assert_allclose(image, [scene, 2 * scene], atol=1e-4)


def test_a_bart_pair_in_mixed_case(tmp_path, complex_phantom):
    ucs.write(tmp_path / "k.cfl", ucs.KSpace(compute_centred_fft(complex_phantom)))
    (tmp_path / "k.cfl").rename(tmp_path / "k.CFL")
    for name in ("k.CFL", "k.hdr"):
        np.testing.assert_allclose(
            ucs.read(tmp_path / name).data, compute_centred_fft(complex_phantom), atol=1e-5
        )


@pytest.mark.parametrize(
    "options",
    [
        {
            "imagej": True,
            "resolution": (4, 4),
            "metadata": {"axes": "TZYX", "unit": "um", "spacing": 2},
        },
        {
            "ome": True,
            "metadata": {
                "axes": "TZYX",
                "PhysicalSizeX": 0.25,
                "PhysicalSizeY": 0.25,
                "PhysicalSizeZ": 2,
            },
        },
    ],
)
def test_a_microscopes_tiff_keeps_its_axes_and_pixel_size(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((2, 5, 8, 9), "u2"), **options)
    measurement = ucs.read(tmp_path / "a.tif", factor=2)
    assert measurement.image_shape == (2, 5, 16, 18)
    assert measurement.geometry.spacing == (1, 2, 0.125, 0.125)
    assert measurement.geometry.axis_labels[:2] == ("t", "z")


def test_frames_appended_one_by_one_are_all_read(tmp_path):
    frames = np.arange(4 * 6 * 7, dtype="u2").reshape(4, 6, 7)
    for frame in frames:
        tifffile.imwrite(tmp_path / "a.tif", frame, append=True)
    np.testing.assert_array_equal(ucs.read(tmp_path / "a.tif", psf=1).data, frames)


@pytest.mark.parametrize(
    "name", ["a.npy", "a.h5", "v73.mat", "a.tif", "zip.tif", "a.zarr", "a.ucs", "a.cfl"]
)
def test_large_stacks_are_lazy(tmp_path, monkeypatch, name):
    monkeypatch.setattr(io_lazy, "LAZY_BYTES", 1000)
    data = np.random.default_rng(0).random((6, 5, 16, 12), "f4")
    path = tmp_path / name
    if name in ("a.ucs", "a.cfl"):
        ucs.write(path, ucs.KSpace(data + 0j))
    elif name == "zip.tif":
        tifffile.imwrite(path, data, compression="zlib")
    else:
        save_arrays(path, data=data)
    lazy = ucs.read(path, **{} if name in ("a.ucs", "a.cfl") else {"psf": 1}).data
    assert not isinstance(lazy, np.ndarray)
    np.testing.assert_array_equal(lazy[4, 2], data[4, 2])
    np.testing.assert_array_equal(lazy, data)
    if path.is_file():
        path.write_bytes(path.read_bytes()[:-8])
        with pytest.raises(ucs.Error, match="has changed since it was opened"):
            np.asarray(lazy[0])


EXPECTED_INFO = {
    "block-camera/barbara_y.npy": "--matrix",
    "cassi/scene1.mat": "without its mask",
    "cassi/mask.mat": "no measured data",
    "envi/corn-kernel-hyperspectral.hdr": "--guide",
    "fusion/geotiff_utm49": "4×800×800",
    "fusion/landsat8": "4×82×82",
    "fusion/paris_data_hs_pan.mat": "128×216×174",
    "fusion/pots_noflash.jpg": "--guide",
    "kspace/cartesian_ksp.npy": "--coil-axis",
    "kspace/data.mrd": "kind         mri",
    "kspace/full.cfl": "230×180, 8 coils",
    "kspace/full.hdr": "230×180, 8 coils",
    "kspace/grappa2_1rep.h5": "kind         mri",
    "kspace/se_t1_sag_data.mat": "kind         mri",
    "matlab/Brain_data1.mat": "no measured data, only im_ori (256×256)",
    "single-pixel/Jaszczak_Haar_4_128x128.mat": "W (128×128), float64",
}


@pytest.mark.parametrize("name", EXPECTED_INFO)
def test_each_real_file_opens_or_reports_its_missing_input(dataset_directory, name, capsys):
    assert main(["info", str(dataset_directory / "data/real" / name)]) == 0
    assert EXPECTED_INFO[name] in capsys.readouterr().out


def test_barts_time_axis_is_written_back_as_time(tmp_path):
    sizes = "4 6 1 1 1 1 1 1 1 1 3 1 1 1 1 1"
    (tmp_path / "k.hdr").write_text(f"# Dimensions\n{sizes}\n")
    np.arange(72, dtype="<c8").tofile(tmp_path / "k.cfl")
    ucs.write(tmp_path / "back.cfl", ucs.read(tmp_path / "k.cfl"))
    assert sizes in (tmp_path / "back.hdr").read_text()
    assert (tmp_path / "back.cfl").read_bytes() == (tmp_path / "k.cfl").read_bytes()


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_set_of_ome_tiffs_requires_all_its_files(tmp_path, monkeypatch, is_lazy):
    monkeypatch.setattr(io_lazy, "LAZY_BYTES", 0 if is_lazy else 2**20)
    frames = np.arange(3 * 6 * 7, dtype="u2").reshape(3, 6, 7)
    parts = "".join(
        f'<TiffData FirstT="{k}" IFD="0" PlaneCount="1"><UUID FileName="{k}.ome.tif">urn:{k}</UUID></TiffData>'
        for k in range(3)
    )
    sizes = 'DimensionOrder="XYZCT" Type="uint16" SizeX="7" SizeY="6" SizeZ="1" SizeC="1" SizeT="3"'
    for k, frame in enumerate(frames):
        xml = f'<?xml version="1.0"?><OME UUID="urn:{k}"><Image><Pixels {sizes}>{parts}</Pixels></Image></OME>'
        tifffile.imwrite(tmp_path / f"{k}.ome.tif", frame, description=xml, metadata=None)
    np.testing.assert_array_equal(ucs.read(tmp_path / "1.ome.tif", psf=1).data, frames)
    (tmp_path / "2.ome.tif").unlink()
    with pytest.raises(ucs.Error, match=r"2\.ome\.tif"):
        ucs.read(tmp_path / "1.ome.tif", psf=1)
