"""Good results of real captures pass the residual check."""

import numpy as np
import pytest

import napari_unrolled_cs as ucs


@pytest.fixture(scope="module")
def real_directory(dataset_directory):
    return dataset_directory / "data/real"


def assert_check_passes(measurement, **options):
    check = ucs.reconstruct(measurement, **options).report["residual_check"]
    assert check["passed"]
    assert check["fallback_frames"] == 0


@pytest.mark.parametrize("scene", ["barbara", "cameraman", "house"])
def test_block_camera_passes(real_directory, scene):
    directory = real_directory / "block-camera"
    assert_check_passes(
        ucs.read(directory / f"{scene}_y.npy", matrix=directory / "phi_upright.npy")
    )


@pytest.mark.parametrize(
    "name",
    [
        "full.cfl",
        "smallfov.cfl",
        "cartesian_ksp.npy",
        "grappa2_1rep.h5",
        "data.mrd",
        "se_t1_sag_data.mat",
    ],
)
def test_first_frame_of_kspace_passes(real_directory, name):
    options = {"coil_axis": 0} if name.endswith(".npy") else {}
    kspace = ucs.read(real_directory / "kspace" / name, **options)
    first_index = (0,) * len(kspace.stack_shape)
    assert_check_passes(kspace.with_frame_arguments(kspace.load_frame_arguments(first_index)))


@pytest.mark.parametrize("name", ["landsat8", "paris_data_hs_pan.mat", "geotiff_utm49"])
def test_pansharpening_passes(real_directory, name):
    assert_check_passes(ucs.read(real_directory / "fusion" / name), steps=10)


def test_crop_of_flash_pair_passes(real_directory):
    directory = real_directory / "fusion"
    pair = ucs.read(directory / "pots_noflash.jpg", guide=directory / "pots_flash.jpg")
    crop = np.s_[..., 300:428, 300:428]
    assert_check_passes(ucs.ImagePair(pair.data[crop], pair.guide[crop]), steps=10)
