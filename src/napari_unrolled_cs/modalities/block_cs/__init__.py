"""Block compressed sensing and single-pixel cameras."""

from napari_unrolled_cs.core.inference_hooks import InferenceHooks
from napari_unrolled_cs.core.modality import Modality, SimulationSpec
from napari_unrolled_cs.modalities.block_cs import detection, loader
from napari_unrolled_cs.modalities.block_cs.axes import BlockCSAxisConvention
from napari_unrolled_cs.modalities.block_cs.interface_hooks import INTERFACE_HOOKS
from napari_unrolled_cs.modalities.block_cs.measurement import BlockCS
from napari_unrolled_cs.modalities.block_cs.options import (
    BlockCSReadOptions,
    BlockCSSimulationOptions,
)
from napari_unrolled_cs.modalities.block_cs.read_hooks import BlockCSReadHooks

MODALITY = Modality(
    name=BlockCS.kind,
    title="Block camera",
    measurement_type=BlockCS,
    physics_module=f"{__name__}.physics",
    read_options=BlockCSReadOptions,
    variable_names=detection.VARIABLE_NAMES,
    detect=detection.compute_priority,
    build_measurement=loader.build_measurement,
    axis_convention=BlockCSAxisConvention(),
    read_hooks=BlockCSReadHooks(),
    required_input="matrix",
    simulations=(
        SimulationSpec(
            "block-cs",
            "Block camera",
            BlockCSSimulationOptions,
            f"{__name__}.simulation:simulate_measurement",
        ),
    ),
    interface_hooks=INTERFACE_HOOKS,
    inference_hooks=InferenceHooks(
        removes_pedestal=True,
        fallback_fits_any_data=True,
        misfit_causes="the matrix, or the order of its rows, is not that of this camera",
    ),
    rank=10,
)
