"""The meaning of ISMRMRD's header fields and counters."""

import ismrmrd
import numpy as np
import pytest
from helpers import compute_centred_fft, compute_relative_error, make_coil_maps
from mrd_helpers import make_header, make_lines, make_readout, write_mrd

import napari_unrolled_cs as ucs

SIZE = 16
HEADER = make_header((SIZE, SIZE))
OFFSETS = np.arange(SIZE) - SIZE // 2
KSPACE = np.exp(-np.hypot(OFFSETS[:, None], OFFSETS) + 1j * OFFSETS[:, None])[None]


@pytest.fixture
def read_scan(tmp_path):
    return lambda readouts, header=HEADER: ucs.read(write_mrd(tmp_path / "s.mrd", header, readouts))


def add_header_xml(xml, parent):
    return HEADER.replace(f"</{parent}>", f"{xml}</{parent}>")


def test_center_sample_positions_a_full_length_readout(read_scan):
    scan = read_scan(make_lines(np.roll(KSPACE, -5, axis=1), centre=3))
    np.testing.assert_allclose(scan.data, KSPACE[0] * (np.arange(SIZE) >= 5)[:, None], atol=1e-6)


@pytest.mark.parametrize(("start", "center"), [(5, 7), (5, 3), (0, 7), (0, 8)])
def test_reversed_readouts_align_in_either_convention(read_scan, start, center):
    readouts = make_lines(KSPACE[:, start:], range(0, SIZE, 2), centre=8 - start)
    readouts += make_lines(
        KSPACE[:, start:][:, ::-1], range(1, SIZE, 2), flag=ismrmrd.ACQ_IS_REVERSE, centre=center
    )
    expected = KSPACE[0] * (np.arange(SIZE) >= start)[:, None]
    np.testing.assert_allclose(read_scan(readouts).data, expected, atol=1e-6)


def test_discarded_samples_are_counted_in_stored_order(read_scan):
    samples = np.pad(KSPACE[:, :4:-1], [(0, 0), (2, 0), (0, 0)], constant_values=0.01)
    readouts = make_lines(samples, flag=ismrmrd.ACQ_IS_REVERSE, centre=9)
    for readout in readouts:
        readout.discard_pre = 3
    expected = KSPACE[0] * np.isin(np.arange(SIZE), range(5, 15))[:, None]
    np.testing.assert_allclose(read_scan(readouts).data, expected, atol=1e-6)


def test_a_line_just_outside_the_matrix_is_dropped(read_scan):
    readouts = [*make_lines(KSPACE), make_readout(KSPACE[..., 8], kspace_encode_step_1=SIZE)]
    np.testing.assert_allclose(read_scan(readouts).data, KSPACE[0], atol=1e-6)


def test_the_trajectory_name_is_case_insensitive(read_scan):
    scan = read_scan(make_lines(KSPACE), make_header((SIZE, SIZE), trajectory="Cartesian"))
    assert scan.grid == (SIZE, SIZE)


def test_multiband_is_refused(read_scan):
    header = add_header_xml(
        "<multiband><multiband_factor>3</multiband_factor></multiband>", "parallelImaging"
    )
    with pytest.raises(ucs.Error, match="multiband_factor=3"):
        read_scan(make_lines(KSPACE), header)


def test_a_coarser_recon_matrix_keeps_its_field_of_view(read_scan):
    scan = read_scan(
        make_lines(KSPACE),
        make_header((SIZE, SIZE), (4, 4)).replace("<x>8</x><y>12</y>", "<x>16</x><y>48</y>"),
    )
    assert np.multiply(scan.image_shape, scan.geometry.spacing).tolist() == [16, 48]


@pytest.mark.parametrize(
    ("counter", "is_declared"),
    [("user_0", True), ("user_0", False), ("average", True), ("segment", True)],
)
def test_diffusion_and_user_counters_are_stack_axes(read_scan, counter, is_declared):
    xml = f"<sequenceParameters><diffusionDimension>{counter}</diffusionDimension></sequenceParameters>"
    readouts = make_lines(KSPACE) + make_lines(0.2 * KSPACE, **{counter: 1})
    scan = read_scan(readouts, add_header_xml(xml * is_declared, "ismrmrdHeader"))
    np.testing.assert_allclose(scan.data, [KSPACE[0], 0.2 * KSPACE[0]], atol=1e-6)


def test_a_user_counter_that_labels_shots_is_ignored(read_scan):
    readouts = make_lines(KSPACE, range(0, SIZE, 2)) + make_lines(
        KSPACE, range(1, SIZE, 2), user_0=1
    )
    np.testing.assert_allclose(read_scan(readouts).data, KSPACE[0], atol=1e-6)


@pytest.mark.parametrize("first_line", [0, 3])
def test_separate_calibration_lines_are_centred(read_scan, first_line):
    kspace = KSPACE.repeat(2, axis=0)
    readouts = make_lines(kspace, range(0, SIZE, 2))
    readouts += [
        make_readout(
            kspace[..., 3 + index],
            ismrmrd.ACQ_IS_PARALLEL_CALIBRATION,
            kspace_encode_step_1=first_line + index,
        )
        for index in range(10)
    ]
    scan = read_scan(readouts, make_header((SIZE, SIZE), mode="separate"))
    np.testing.assert_allclose(
        scan.calibration, kspace * np.isin(np.arange(SIZE), range(3, 13)), atol=1e-6
    )


@pytest.mark.parametrize("counter", ["contrast", "set"])
def test_opposed_phase_echoes_keep_their_magnitude_and_phase_difference(read_scan, counter):
    radius = np.hypot(*np.mgrid[-1:1:48j, -1:1:48j])
    is_object = radius < 0.8
    images = np.stack([is_object, is_object * np.where(radius < 0.3, 1, -1)])
    kspace = compute_centred_fft(images[:, None] * make_coil_maps((48, 48)))
    readouts = make_lines(kspace[0]) + make_lines(kspace[1], **{counter: 1})
    first, second = ucs.reconstruct(read_scan(readouts, make_header((48, 48))), "linear").image
    assert compute_relative_error(second * first.conj(), images[1]) < 0.05


def test_contrasts_without_their_own_centre_are_pooled_for_calibration(read_scan):
    kspace = KSPACE.repeat(2, axis=0)
    readouts = make_lines(kspace, range(0, SIZE, 2)) + make_lines(
        kspace, range(1, SIZE, 2), contrast=1
    )
    np.testing.assert_allclose(read_scan(readouts).calibration[0], kspace, atol=1e-6)


@pytest.mark.parametrize(
    ("last_position", "last_normal", "is_oriented"),
    [
        ((0, 0, 12), (0, 0, 1), True),
        ((0, 0, 60), (0, 0, 1), False),
        ((9, 0, 12), (0, 0, 1), False),
        ((0, 0, 12), (0, 0.6, 0.8), False),
    ],
)
def test_only_a_regular_stack_has_an_affine(read_scan, last_position, last_normal, is_oriented):
    readouts = make_lines(KSPACE, slice=2, position=last_position)
    for readout in readouts:
        readout.slice_dir[:] = last_normal
    scan = read_scan(
        make_lines(KSPACE) + make_lines(KSPACE, slice=1, position=(0, 0, 6)) + readouts
    )
    assert (scan.affine is not None) == is_oriented
    assert scan.geometry.spacing[0] == (6 if is_oriented else 5)
