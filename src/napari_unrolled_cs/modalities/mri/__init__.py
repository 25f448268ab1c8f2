"""Cartesian MRI with one coil or several."""

from napari_unrolled_cs.core.inference_hooks import InferenceHooks
from napari_unrolled_cs.core.modality import Modality, SimulationSpec
from napari_unrolled_cs.modalities.mri import detection, loader
from napari_unrolled_cs.modalities.mri.axes import MRIAxisConvention
from napari_unrolled_cs.modalities.mri.file_hooks import FILE_HOOKS
from napari_unrolled_cs.modalities.mri.interface_hooks import INTERFACE_HOOKS
from napari_unrolled_cs.modalities.mri.measurement import KSpace
from napari_unrolled_cs.modalities.mri.options import MRIReadOptions, MRISimulationOptions
from napari_unrolled_cs.modalities.mri.read_hooks import MRIReadHooks

MODALITY = Modality(
    name=KSpace.kind,
    title="MRI scanner",
    measurement_type=KSpace,
    physics_module=f"{__name__}.physics",
    read_options=MRIReadOptions,
    variable_names=detection.VARIABLE_NAMES,
    detect=detection.compute_priority,
    build_measurement=loader.build_measurement,
    axis_convention=MRIAxisConvention(),
    read_hooks=MRIReadHooks(),
    simulations=(
        SimulationSpec(
            "mri",
            "MRI scanner",
            MRISimulationOptions,
            f"{__name__}.simulation:simulate_measurement",
            accepts_complex_images=True,
            undersampler=f"{__name__}.simulation:undersample_kspace",
        ),
    ),
    file_hooks=FILE_HOOKS,
    interface_hooks=INTERFACE_HOOKS,
    inference_hooks=InferenceHooks(
        removes_pedestal=True,
        misfit_causes="the mask, the coil maps, the axes or real= do not fit this scan",
    ),
    rank=30,
)
