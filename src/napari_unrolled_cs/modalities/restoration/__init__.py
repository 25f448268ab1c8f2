"""Image restoration: deconvolution, denoising, inpainting and super-resolution."""

from napari_unrolled_cs.core.inference_hooks import InferenceHooks
from napari_unrolled_cs.core.modality import Modality, SimulationSpec
from napari_unrolled_cs.modalities.restoration import detection, loader
from napari_unrolled_cs.modalities.restoration.axes import RestorationAxisConvention
from napari_unrolled_cs.modalities.restoration.file_hooks import FILE_HOOKS
from napari_unrolled_cs.modalities.restoration.interface_hooks import INTERFACE_HOOKS
from napari_unrolled_cs.modalities.restoration.measurement import Degraded
from napari_unrolled_cs.modalities.restoration.options import (
    BlurSimulationOptions,
    DownsampleSimulationOptions,
    InpaintSimulationOptions,
    RestorationReadOptions,
)
from napari_unrolled_cs.modalities.restoration.read_hooks import RestorationReadHooks

MODALITY = Modality(
    name=Degraded.kind,
    title="Picture",
    measurement_type=Degraded,
    physics_module=f"{__name__}.physics",
    read_options=RestorationReadOptions,
    variable_names=detection.VARIABLE_NAMES,
    detect=detection.compute_priority,
    build_measurement=loader.build_measurement,
    axis_convention=RestorationAxisConvention(),
    read_hooks=RestorationReadHooks(),
    simulations=(
        SimulationSpec(
            "blur", "Blur", BlurSimulationOptions, f"{__name__}.simulation:simulate_measurement"
        ),
        SimulationSpec(
            "inpaint",
            "Missing pixels",
            InpaintSimulationOptions,
            f"{__name__}.simulation:simulate_measurement",
        ),
        SimulationSpec(
            "downsample",
            "Coarse camera",
            DownsampleSimulationOptions,
            f"{__name__}.simulation:simulate_measurement",
        ),
    ),
    file_hooks=FILE_HOOKS,
    interface_hooks=INTERFACE_HOOKS,
    inference_hooks=InferenceHooks(
        removes_pedestal=True,
        # With negative values, a linear estimate fits a stack under any PSF.
        volume_fallback_method="richardson-lucy",
        misfit_causes="the PSF is wider than the blur, or the mask or the noise level is wrong",
    ),
    rank=50,
)
