"""BART, ISMRMRD, fastMRI and NIfTI files, against their own libraries."""

import h5py
import ismrmrd
import nibabel
import numpy as np
import pytest
import scipy.io
from helpers import compute_centred_fft, compute_relative_error, make_coil_maps
from mrd_helpers import make_header, make_lines, make_readout, write_mrd

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.main import main


def reconstruct_file(path, **options):
    return ucs.reconstruct(ucs.read(path, **options), "linear").image


@pytest.fixture
def coil_kspace(complex_phantom):
    return compute_centred_fft(make_coil_maps(complex_phantom.shape) * complex_phantom).astype(
        np.complex64
    )


def test_one_slice_in_every_format_gives_one_image(coil_kspace, complex_phantom, tmp_path):
    line_indices = np.flatnonzero((np.arange(56) % 2 == 0) | (abs(np.arange(56) - 28) < 8))
    data = coil_kspace * np.isin(np.arange(56), line_indices)
    (tmp_path / "k.hdr").write_text("# Dimensions\n64 56 1 4 1\n")
    (tmp_path / "k.cfl").write_bytes(np.moveaxis(data, 0, -1).tobytes("F"))
    with h5py.File(tmp_path / "fast.h5", "w") as file:
        file["kspace"] = data[None]
        file["ismrmrd_header"] = make_header((64, 56))
    write_mrd(tmp_path / "raw.h5", make_header((64, 56)), make_lines(data, line_indices))
    scipy.io.savemat(tmp_path / "k.mat", {"KSpace": np.moveaxis(data, 0, -1)})
    np.save(tmp_path / "k.npy", data)
    expected = ucs.reconstruct(kspace := ucs.KSpace(data, coil_axis=0), "linear").image
    assert compute_relative_error(np.abs(expected), np.abs(complex_phantom)) < 0.05
    files = {
        "k.cfl": {},
        "k.hdr": {},
        "fast.h5": {},
        "raw.h5": {},
        "k.mat": {"coil_axis": 2},
        "k.npy": {"coil_axis": 0},
    }
    files |= {
        ucs.write(tmp_path / f"ours{suffix}", kspace).name: {}
        for suffix in (".cfl", ".mat", ".ucs")
    }
    for name, options in files.items():
        assert (
            compute_relative_error(reconstruct_file(tmp_path / name, **options), expected) < 1e-4
        ), name
    with pytest.raises(ucs.Error, match=r"4×64×56.*--coil-axis"):
        ucs.read(tmp_path / "k.npy")


def test_an_unshifted_file_is_recognised(complex_phantom, tmp_path):
    np.save(tmp_path / "k.npy", np.fft.fft2(complex_phantom, norm="ortho"))
    assert compute_relative_error(reconstruct_file(tmp_path / "k.npy"), complex_phantom) < 1e-5


def test_the_recon_matrix_crops_or_zero_fills(complex_phantom, tmp_path):
    data = compute_centred_fft(complex_phantom[:, :40])[None]
    cropped = write_mrd(tmp_path / "crop.mrd", make_header((64, 40), (32, 32)), make_lines(data))
    assert compute_relative_error(reconstruct_file(cropped), complex_phantom[16:48, 4:36]) < 1e-5
    small = compute_centred_fft(complex_phantom[::2, :32])
    filled = write_mrd(
        tmp_path / "fill.mrd", make_header((32, 32), (48, 48)), make_lines(small[None])
    )
    assert (
        compute_relative_error(compute_centred_fft(reconstruct_file(filled)), np.pad(small, 8))
        < 1e-5
    )
    assert ucs.read(filled).geometry.spacing == pytest.approx((4 / 3, 2))


def test_partial_fourier_and_a_short_echo_put_the_centre_in_the_middle(complex_phantom, tmp_path):
    full = compute_centred_fft(complex_phantom)
    path = write_mrd(
        tmp_path / "p.mrd",
        make_header((64, 56), centre=14),
        make_lines(full[None, 10:, 14:], centre=22),
    )
    kspace = ucs.read(path)
    np.testing.assert_allclose(kspace.data, np.pad(full[10:, 14:], [(10, 0), (14, 0)]), atol=1e-5)
    default_error, linear_error = (
        compute_relative_error(ucs.reconstruct(kspace, name).image, complex_phantom)
        for name in (None, "linear")
    )
    assert default_error < 0.8 * linear_error


def test_noise_navigators_averages_and_a_separate_calibration(
    coil_kspace, complex_phantom, tmp_path
):
    noise = np.random.default_rng(0).normal(size=(4, 512)) * np.array([[1], [2], [1], [1]])
    readouts = [
        make_readout(noise, ismrmrd.ACQ_IS_NOISE_MEASUREMENT),
        make_readout(99 * noise, ismrmrd.ACQ_IS_NAVIGATION_DATA),
    ]
    readouts += make_lines(
        5j * coil_kspace, range(20, 36), flag=ismrmrd.ACQ_IS_PARALLEL_CALIBRATION
    )
    readouts += make_lines(0.5 * coil_kspace, range(0, 56, 2)) + make_lines(
        1.5 * coil_kspace, range(0, 56, 2), average=1
    )
    kspace = ucs.read(
        write_mrd(tmp_path / "s.mrd", make_header((64, 56), mode="separate"), readouts)
    )
    np.testing.assert_allclose(kspace.data, coil_kspace * (np.arange(56) % 2 == 0), atol=1e-5)
    np.testing.assert_allclose(np.diag(kspace.noise_covariance), [1, 4, 1, 1], rtol=0.2)
    assert (
        compute_relative_error(np.abs(ucs.reconstruct(kspace).image), np.abs(complex_phantom))
        < 0.06
    )


def test_interleaved_slices_are_sorted_and_oriented_in_nifti(complex_phantom, tmp_path):
    readouts = []
    for number, height in enumerate([10, 22, 16]):
        readouts += make_lines(
            height * compute_centred_fft(complex_phantom)[None],
            slice=number,
            position=(7, -4, height),
        )
    result = ucs.reconstruct(
        ucs.read(write_mrd(tmp_path / "s.mrd", make_header((64, 56)), readouts)), "linear"
    )
    volume = nibabel.load(ucs.write(tmp_path / "s.nii.gz", result, complex_values=True))
    assert (
        compute_relative_error(
            np.asarray(volume.dataobj), complex_phantom[..., None] * [10, 16, 22]
        )
        < 1e-5
    )
    assert volume.header.get_zooms() == (2, 3, 6)
    assert volume.header.get_xyzt_units()[0] == "mm"
    assert nibabel.aff2axcodes(volume.affine) == ("P", "L", "S")
    np.testing.assert_allclose(volume.affine @ [32, 28, 2, 1], [-7, 4, 22, 1])


def test_an_image_without_orientation_has_unknown_form_codes(complex_phantom, tmp_path):
    geometry = ucs.Geometry((500, 250), units=("um", "um"))
    result = ucs.reconstruct(
        ucs.KSpace(compute_centred_fft(complex_phantom), geometry=geometry), "linear"
    )
    nifti_header = nibabel.load(ucs.write(tmp_path / "s.nii", result)).header
    assert nifti_header.get_zooms() == (0.5, 0.25, 1)
    assert nifti_header["qform_code"] == 0
    assert nifti_header["sform_code"] == 0


@pytest.mark.parametrize("flags", [[], ["--complex-values"]])
def test_nifti_holds_the_magnitude_unless_complex_values_are_requested(
    complex_phantom, tmp_path, flags
):
    input_path = ucs.write(tmp_path / "k.cfl", ucs.KSpace(compute_centred_fft(complex_phantom)))
    output_path = tmp_path / "image.nii"
    assert (
        main(["reconstruct", str(input_path), "--method", "linear", "-o", str(output_path), *flags])
        == 0
    )
    values = np.asarray(nibabel.load(output_path).dataobj)[..., 0]
    assert values.dtype == (np.complex64 if flags else np.float32)
    assert (
        compute_relative_error(values, complex_phantom if flags else np.abs(complex_phantom)) < 1e-5
    )


def test_a_batch_refuses_complex_values(tmp_path, capsys):
    assert (
        main(["reconstruct", str(tmp_path), "-o", str(tmp_path / "results"), "--complex-values"])
        == 1
    )
    assert "--complex-values applies to one measurement" in capsys.readouterr().err


def test_fastmri_slice_spacing_excludes_slice_oversampling(coil_kspace, tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["kspace"] = np.stack([coil_kspace, coil_kspace])
        file["ismrmrd_header"] = make_header((64, 56)).replace("<z>5</z>", "<z>7.5</z>", 1)
    assert ucs.read(tmp_path / "f.h5").geometry.spacing == (5, 2, 3)


def test_results_stay_complex_in_every_file(coil_kspace, tmp_path):
    result = ucs.reconstruct(ucs.KSpace(coil_kspace, np.arange(56) > 9, 0, shape=(40, 50)))
    ucs.write(tmp_path / "r.cfl", result)
    assert (tmp_path / "r.hdr").read_text().split()[2:6] == ["40", "50", "1", "1"]
    np.testing.assert_array_equal(
        np.fromfile(tmp_path / "r.cfl", "<c8").reshape(50, 40).T, result.image
    )
    np.testing.assert_array_equal(
        scipy.io.loadmat(ucs.write(tmp_path / "r.mat", result))["image"], result.image
    )
    restored = ucs.read_result(ucs.write(tmp_path / "r.ucs", result))
    np.testing.assert_array_equal(restored.image, result.image)
    np.testing.assert_array_equal(restored.residual, result.residual)
    np.testing.assert_array_equal(
        ucs.reconstruct(restored.measurement, recipe=restored.recipe).image, result.image
    )
    for suffix in (".tif", ".png"):
        assert ucs.write(tmp_path / f"r{suffix}", result).stat().st_size


def test_fastmri_is_cropped_and_scored(coil_kspace, complex_phantom, tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["kspace"] = np.stack([coil_kspace, coil_kspace])
        file["mask"] = np.arange(56) != 3
        file["ismrmrd_header"] = make_header((64, 56), (32, 32))
        file["reconstruction_rss"] = np.abs(np.stack([complex_phantom[16:48, 12:44]] * 2))
    result = ucs.reconstruct(ucs.read(tmp_path / "f.h5"))
    assert result.image.shape == (2, 32, 32)
    assert not result.measurement.mask[:, 3].any()
    assert result.report["psnr"] > 35


def test_neither_file_of_an_input_is_overwritten(coil_kspace, tmp_path):
    paths = [
        ucs.write(tmp_path / "k.cfl", ucs.KSpace(coil_kspace, coil_axis=0)),
        tmp_path / "k.hdr",
    ]
    expected = [path.read_bytes() for path in paths]
    for source, target in (paths, paths[::-1]):
        assert main(["reconstruct", str(source), "--method", "linear", "-o", str(target)]) == 1
    assert [path.read_bytes() for path in paths] == expected


def test_bad_files_get_one_clear_error(coil_kspace, tmp_path):
    radial = write_mrd(
        tmp_path / "radial.h5", make_header((64, 56), trajectory="radial"), make_lines(coil_kspace)
    )
    wide = write_mrd(tmp_path / "wide.h5", make_header((64, 20)), make_lines(coil_kspace))
    (tmp_path / "short.hdr").write_text("# Dimensions\n999999 999999 1 4\n")
    for name in ("short", "alone"):
        (tmp_path / f"{name}.cfl").write_bytes(bytes(64))
    with h5py.File(tmp_path / "linked.h5", "w") as file:
        file["dataset/xml"] = [make_header((64, 56))]
        file["dataset/data"] = h5py.ExternalLink(wide, "dataset/data")
    for path, message in {
        radial: "radial trajectory.*Cartesian",
        wide: "do not fit a matrix of 20",
        tmp_path / "short.cfl": "it has 64",
        tmp_path / "alone.cfl": "alone.hdr does not exist",
        tmp_path / "linked.h5": "link",
    }.items():
        with pytest.raises(ucs.Error, match=message):
            ucs.read(path)


@pytest.mark.parametrize(
    ("name", "flags", "shape"),
    [
        ("full.cfl", [], (230, 180)),
        ("cartesian_ksp.npy", ["--coil-axis", "0"], (230, 180)),
        ("se_t1_sag_data.mat", [], (256, 256)),
        ("acqDataBrainSim100.h5", [], (256, 256)),
        ("data.mrd", [], (10, 100, 100)),
        ("grappa2_1rep.h5", [], (256, 256)),
    ],
)
def test_real_acquisitions_from_the_command_line(dataset_directory, name, flags, shape, tmp_path):
    path = str(dataset_directory / "data/real/kspace" / name)
    assert main(["info", path, *flags]) == 0
    assert main(["reconstruct", path, *flags, "-o", str(tmp_path / "r.ucs")]) == 0
    result = ucs.read_result(tmp_path / "r.ucs")
    assert result.image.shape == shape
    assert (
        compute_relative_error(
            np.abs(ucs.reconstruct(result.measurement, "linear").image), np.abs(result.image)
        )
        < 0.5
    )
