"""Coded snapshots: hyperspectral (CASSI) and video."""

from napari_unrolled_cs.core.inference_hooks import InferenceHooks
from napari_unrolled_cs.core.modality import Modality, SimulationSpec
from napari_unrolled_cs.modalities.cassi import detection, loader
from napari_unrolled_cs.modalities.cassi.axes import SnapshotAxisConvention
from napari_unrolled_cs.modalities.cassi.measurement import Snapshot
from napari_unrolled_cs.modalities.cassi.options import (
    SnapshotReadOptions,
    SnapshotSimulationOptions,
)
from napari_unrolled_cs.modalities.cassi.read_hooks import SnapshotReadHooks

MODALITY = Modality(
    name=Snapshot.kind,
    title="Coded snapshot",
    measurement_type=Snapshot,
    physics_module=f"{__name__}.physics",
    read_options=SnapshotReadOptions,
    variable_names=detection.VARIABLE_NAMES,
    detect=detection.compute_priority,
    build_measurement=loader.build_measurement,
    axis_convention=SnapshotAxisConvention(),
    read_hooks=SnapshotReadHooks(),
    required_input="mask",
    simulations=(
        SimulationSpec(
            "cassi",
            "Coded snapshot",
            SnapshotSimulationOptions,
            f"{__name__}.simulation:simulate_measurement",
        ),
    ),
    inference_hooks=InferenceHooks(
        removes_pedestal=True,
        max_pedestal_residual=3e-4,  # a lower pedestal would distort spectra that DPU recovers
        fallback_method="adaptive-basis",
        fallback_fits_any_data=True,
        misfit_causes="the mask, its orientation or the step is not that of this snapshot, a dark "
        "level was not subtracted, or narrow spectra need method='adaptive-basis'",
    ),
    rank=20,
)
