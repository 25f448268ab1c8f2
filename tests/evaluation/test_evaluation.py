"""Uncertainty, the null-space component, iterates and comparisons."""

import csv

import numpy as np
import pytest
import skimage.data
from helpers import compute_relative_error, measure_blocks_reference
from PIL import Image
from scipy import stats
from skimage.measure import block_reduce

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.main import main

SIMULATION_OPTIONS = {"block-cs": {"matrix": "gaussian", "ratio": 0.2}, "blur": {"noise": 0.01}}


@pytest.fixture(params=["block-cs", "mri", "blur", "cassi", "pair"])
def simulated_measurement(request, camera_image, cube):
    kind = request.param
    image = cube if kind in ("cassi", "pair") else camera_image
    return ucs.simulate(image, kind, **SIMULATION_OPTIONS.get(kind, {}))


def compute_block_means(image):
    return block_reduce(image.reshape(-1, *image.shape[-2:]).mean(axis=0), 8, np.mean).ravel()


def test_uncertainty_of_the_linear_method_matches_its_mean_error():
    measurement = ucs.simulate(skimage.data.coins()[:128, :128] / 255, matrix="gaussian")
    result = ucs.reconstruct(measurement, "linear")
    assert 0.7 < ucs.uncertainty(result, runs=2).mean() / np.abs(result.error_map).mean() < 1.4


def test_uncertainty_correlates_with_the_error(simulated_measurement):
    method = "linear" if simulated_measurement.kind == "pair" else None
    result = ucs.reconstruct(simulated_measurement, method)
    uncertainty = ucs.uncertainty(result, runs=3)
    assert uncertainty.shape == result.image.shape
    correlation = stats.spearmanr(
        compute_block_means(uncertainty), compute_block_means(np.abs(result.error_map))
    )
    assert correlation.statistic > 0.6


def test_validation_error_ranks_methods_like_psnr(simulated_measurement):
    if simulated_measurement.kind == "pair":
        expected_labels = ["linear", "twist"]
    else:
        expected_labels = [ucs.start(simulated_measurement).method.name, "linear"]
    methods = expected_labels[::-1]
    by_validation = ucs.compare(simulated_measurement.replace_metadata(reference=None), methods)
    by_psnr = ucs.compare(simulated_measurement, methods)
    assert "psnr" not in by_validation.columns
    assert by_validation.labels == expected_labels
    assert by_psnr.labels == expected_labels
    assert by_validation.best is by_validation.results[0]


def test_added_detail_lies_in_the_null_space(measurement, result):
    component = ucs.added_detail(result)
    assert np.abs(measure_blocks_reference(component, measurement.matrix)).max() < 1e-4
    assert component.std() > 1e-4
    linear_image = ucs.reconstruct(measurement, "linear").image
    assert compute_relative_error(result.image - component, linear_image) < 1e-3


@pytest.mark.parametrize(("method", "iterate_count"), [("ufc-net", 13), ("fpc", 20), ("linear", 1)])
def test_last_iterate_is_the_result(camera_image, method, iterate_count):
    measurement = ucs.simulate(np.stack([camera_image, camera_image.T.reshape(96, 128)]))
    result = ucs.reconstruct(measurement, method, tile=32)
    iterates = ucs.iterates(result)
    assert iterates.shape == (iterate_count, 2, 96, 128)
    assert compute_relative_error(iterates[-1], result.image) < 5e-3
    if iterate_count > 1:
        first_error = compute_relative_error(iterates[0, 0], camera_image)
        assert compute_relative_error(iterates[-1, 0], camera_image) < first_error


def test_part_solves_only_the_region_of_interest(camera_image):
    measurement = ucs.simulate(np.stack([np.tile(camera_image, (4, 4))] * 3), "blur", noise=0.01)
    region = np.s_[1, 20:60, 300:380]
    session = ucs.start(measurement, part=region, scale=1)
    *_, (_, step_count) = session.steps()
    partial_result = session.result()
    expected = ucs.reconstruct(measurement, part=1, scale=1).image
    assert step_count <= 2 * 6
    assert np.count_nonzero(partial_result.image) == 40 * 80
    assert compute_relative_error(partial_result.image[region], expected[region]) < 0.01
    assert "psnr" not in partial_result.report
    with pytest.raises(ucs.Error, match="only a trial"):
        ucs.uncertainty(partial_result)
    with pytest.raises(ucs.Error, match="selects nothing"):
        ucs.reconstruct(measurement, part=7)


def test_sweep_keeps_its_order_and_selects_the_true_noise(camera_image):
    measurement = ucs.simulate(camera_image, "blur", noise=0.02)
    sweep = ucs.compare(measurement, sweep=("noise", [0.002, 0.02, 0.2]))
    assert [row["noise"] for row in sweep.rows] == [0.002, 0.02, 0.2]
    assert sweep.best is sweep.results[1]
    assert sweep.stack.shape == (3, *measurement.image_shape)
    with pytest.raises(ucs.Error, match="'nonsense' is not one of its parameters"):
        ucs.compare(measurement, sweep=("nonsense", [1]))


def test_compare_command_writes_a_table_and_a_figure(measurement, result, tmp_path, capsys):
    input_path = ucs.write(tmp_path / "measurement.ucs", measurement)
    table_path = tmp_path / "table.csv"
    figure_path = tmp_path / "figure.png"
    command = ["compare", str(input_path), "--methods", "linear", "ufc-net"]
    assert main([*command, "-o", str(table_path), "--figure", str(figure_path)]) == 0
    with table_path.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["method"] for row in rows] == ["ufc-net", "linear"]
    assert float(rows[0]["psnr"]) == pytest.approx(result.report["psnr"])
    assert Image.open(figure_path).size == (3 * 384 + 12, 2 * (288 + 30))
    assert "ufc-net" in capsys.readouterr().out


def test_directory_is_scored_at_each_ratio_and_noise_level(camera_image, tmp_path):
    for index, image in enumerate(np.hsplit(camera_image[:64], 2)):
        Image.fromarray(np.uint8(255 * image)).save(tmp_path / f"{index}.png")
    table = ucs.score_folder(tmp_path, methods="linear", ratios=[0.04, 0.25], noises=[0, 0.1])
    psnr = {(row["ratio"], row["noise"]): row["psnr"] for row in table.rows}
    assert list(psnr) == [(0.04, 0), (0.04, 0.1), (0.25, 0), (0.25, 0.1)]
    assert psnr[0.25, 0] > psnr[0.04, 0]
    assert psnr[0.25, 0] > psnr[0.25, 0.1]
    assert psnr[0.25, 0.1] > psnr[0.04, 0.1]
    assert table.rows[1]["images"] == 2
    command = ["compare", str(tmp_path), "--simulate", "blur", "--methods", "linear", "--psf", "1"]
    assert main(command) == 0
