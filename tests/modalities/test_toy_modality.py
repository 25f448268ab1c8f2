"""A modality with three spatial axes, defined only here, works in every interface."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest
import torch
from helpers import compute_relative_error, save_arrays

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.main import main
from napari_unrolled_cs.core.axis_convention import AxisConvention
from napari_unrolled_cs.core.detection import Evidence
from napari_unrolled_cs.core.method import METHODS, list_methods
from napari_unrolled_cs.core.modality import (
    MODALITIES,
    Modality,
    SimulationSpec,
    get_read_options_type,
)
from napari_unrolled_cs.core.options import declare_option
from napari_unrolled_cs.core.read_options import ReadOptions, Source
from napari_unrolled_cs.core.simulation_options import SimulationOptions
from napari_unrolled_cs.modalities.simulation import measure_frames
from napari_unrolled_cs.operators.base import LinearOperator
from napari_unrolled_cs.operators.physics import build_forward_map


@dataclass(frozen=True, eq=False, repr=False)
class SlabMeasurement(ucs.Measurement):
    """Each slab is the mean of `slab_depth` slices of a volume, weighted by an illumination."""

    kind: ClassVar[str] = "slabs"
    illumination: np.ndarray
    slab_depth: int = 2

    @property
    def spatial_ndim(self):
        return 3

    @property
    def frame_shape(self):
        return self.illumination.shape


@dataclass(frozen=True, eq=False)
class SlabOperator(LinearOperator):
    illumination: torch.Tensor
    slab_depth: int

    def forward(self, x):
        return (self.illumination * x).unflatten(2, (-1, self.slab_depth)).mean(dim=3)

    def adjoint(self, y):
        return self.illumination * y.repeat_interleave(self.slab_depth, dim=2) / self.slab_depth


class SlabReadOptions(ReadOptions):
    illumination: Source = declare_option(None, "The weight of each voxel.", file=True)
    slab_depth: int | None = declare_option(None, "Slices in each slab.", ge=1)


class SlabSimulationOptions(SimulationOptions):
    slab_depth: int = declare_option(2, "Slices in each slab.", ge=1)


class SlabAxisConvention(AxisConvention):
    required_letters = "zyx"


def build_operators(measurement, device, dtype):
    illumination = torch.tensor(measurement.illumination, dtype=dtype, device=device)
    operator = SlabOperator(illumination, measurement.slab_depth)
    return lambda index: operator, 1.0


def compute_priority(contents, options):
    if options.has_value("illumination"):
        return Evidence.REQUIRED_OPTION
    return Evidence.REQUIRED_VARIABLE if "illumination" in contents.roles else Evidence.NONE


def simulate_slabs(image, options, source):
    depth, height, width = image.shape[-3:]
    illumination = np.random.default_rng(options.seed).uniform(0.2, 1, (depth, height, width))
    zeros = np.zeros((depth // options.slab_depth, height, width))
    template = SlabMeasurement(zeros, illumination, options.slab_depth)
    apply_forward = build_forward_map(template)
    data = measure_frames(image, 3, lambda volume: apply_forward(volume)[0], options)
    return replace(template, data=data, noise=options.noise, reference=image)


MODALITY = Modality(
    name=SlabMeasurement.kind,
    title="Slab camera",
    measurement_type=SlabMeasurement,
    physics_module=__name__,
    read_options=SlabReadOptions,
    variable_names={"illumination": ("illumination", "light"), "slab_depth": ("slab_depth",)},
    detect=compute_priority,
    build_measurement=lambda arguments, source: SlabMeasurement(**arguments),
    required_input="illumination",
    axis_convention=SlabAxisConvention(),
    simulations=(
        SimulationSpec("slabs", "Slab camera", SlabSimulationOptions, f"{__name__}:simulate_slabs"),
    ),
)
GENERAL_METHODS = [
    name
    for name, method in METHODS.items()
    if method.accepts_type(SlabMeasurement) and method.supports_volumes
]


@pytest.fixture(autouse=True)
def register_modality():
    MODALITIES.register(MODALITY)
    yield
    MODALITIES.unregister(MODALITY.name)


@pytest.fixture
def volume():
    z, y, x = np.ogrid[-1:1:12j, -1:1:16j, -1:1:20j]
    return 0.2 + 0.8 * np.exp(-2 * (z**2 + y**2 + x**2))


@pytest.fixture
def slabs(volume):
    return ucs.simulate(volume, "slabs", slab_depth=3)


@pytest.fixture
def slab_file(slabs, tmp_path):
    return save_arrays(tmp_path / "slabs.mat", y=slabs.data, light=slabs.illumination, slab_depth=3)


def test_simulation_applies_the_operator(slabs, volume):
    expected = (slabs.illumination * volume).reshape(4, 3, 16, 20).mean(axis=1)
    np.testing.assert_allclose(slabs.data, expected, rtol=1e-12)


def test_a_file_is_detected_by_its_variables(slabs, slab_file):
    measurement = ucs.read(slab_file)
    assert isinstance(measurement, SlabMeasurement)
    assert measurement.slab_depth == 3
    np.testing.assert_array_equal(measurement.illumination, slabs.illumination)


def test_an_array_is_read_with_options_and_axis_letters(slabs):
    measurement = ucs.read(slabs.data.T, axes="xyz", illumination=slabs.illumination, slab_depth=3)
    np.testing.assert_array_equal(measurement.data, slabs.data)
    assert measurement.image_shape == (12, 16, 20)


def test_the_options_are_validated(slabs):
    with pytest.raises(ucs.Error, match="slab_depth"):
        ucs.read(slabs.data, illumination=slabs.illumination, slab_depth=0)
    with pytest.raises(ucs.Error, match="slab_depth does not apply"):
        ucs.read(slabs.data, psf=1, slab_depth=3)


def test_two_declarations_of_one_option_are_rejected():
    class ConflictingOptions(ReadOptions):
        slab_depth: float = declare_option(1.0, "Millimetres.")

    MODALITIES.register(replace(MODALITY, name="other", read_options=ConflictingOptions))
    try:
        with pytest.raises(ucs.Error, match="'slab_depth'"):
            get_read_options_type()
    finally:
        MODALITIES.unregister("other")


@pytest.mark.parametrize("method", GENERAL_METHODS)
def test_the_general_methods_reconstruct_the_volume(slabs, volume, method):
    assert method in [candidate.name for candidate in list_methods(slabs)]
    result = ucs.reconstruct(slabs, method)
    assert result.image.shape == volume.shape
    assert compute_relative_error(result.image, volume) < 0.1


def test_a_stack_of_volumes_is_reconstructed(volume):
    stack = np.stack([volume, 0.5 * volume])
    result = ucs.reconstruct(ucs.simulate(stack, "slabs"), "linear")
    assert compute_relative_error(result.image, stack) < 0.1


@pytest.mark.parametrize("suffix", [".ucs", ".ome.zarr"])
def test_a_result_is_saved_with_its_measurement(slabs, tmp_path, suffix):
    result = ucs.reconstruct(slabs, "linear")
    reloaded = ucs.read_result(ucs.write(tmp_path / f"result{suffix}", result))
    assert reloaded.measurement.slab_depth == 3
    np.testing.assert_array_equal(reloaded.image, result.image)
    np.testing.assert_array_equal(reloaded.residual, result.residual)


def test_a_recipe_reads_further_data(slabs, slab_file):
    result = ucs.reconstruct(ucs.read(slab_file), "linear")
    measurement = ucs.read(2 * slabs.data, recipe=result)
    assert measurement.slab_depth == 3


def test_uncertainty_is_estimated(slabs, volume):
    std = ucs.uncertainty(ucs.reconstruct(slabs, "linear"), runs=2)
    assert std.shape == volume.shape
    assert 0 < std.mean() < 0.2


def test_the_options_are_flags(slabs, volume, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("volume.npy", volume)
    assert (
        main(["simulate", "volume.npy", "--kind", "slabs", "--slab-depth", "3", "-o", "slabs.ucs"])
        == 0
    )
    np.save("data.npy", ucs.read("slabs.ucs").data)
    np.save("light.npy", slabs.illumination)
    flags = "--illumination light.npy --slab-depth 3 --method linear -o result.ucs"
    assert main(["reconstruct", "data.npy", *flags.split()]) == 0
    assert compute_relative_error(ucs.read_result("result.ucs").image, volume) < 0.1


def test_the_import_form_has_the_options(slabs, tmp_path, make_napari_viewer, qtbot):
    from napari_unrolled_cs.gui.widgets.forms import OptionsForm
    from napari_unrolled_cs.gui.widgets.importer import ImportWidget
    from napari_unrolled_cs.io.layers import get_layer_content

    viewer = make_napari_viewer()
    widget = ImportWidget(viewer)
    qtbot.addWidget(widget)
    widget.inspect_file(save_arrays(tmp_path / "slabs.npz", y=slabs.data, light=slabs.illumination))
    qtbot.waitUntil(widget.import_button.isEnabled, timeout=60_000)
    widget.findChild(OptionsForm).fields["slab_depth"].value = "3"
    widget.import_button.click()
    qtbot.waitUntil(lambda: len(viewer.layers) > 0 and widget.job is None, timeout=60_000)
    assert get_layer_content(viewer.layers[-1]).slab_depth == 3
