"""Image fusion: a coarse or noisy image with a sharp guide."""

from napari_unrolled_cs.core.inference_hooks import InferenceHooks
from napari_unrolled_cs.core.modality import Modality, SimulationSpec
from napari_unrolled_cs.modalities.fusion import detection, loader
from napari_unrolled_cs.modalities.fusion.axes import PairAxisConvention
from napari_unrolled_cs.modalities.fusion.interface_hooks import INTERFACE_HOOKS
from napari_unrolled_cs.modalities.fusion.measurement import ImagePair
from napari_unrolled_cs.modalities.fusion.metrics import compute_pair_scores
from napari_unrolled_cs.modalities.fusion.options import PairReadOptions, PairSimulationOptions
from napari_unrolled_cs.modalities.fusion.read_hooks import PairReadHooks
from napari_unrolled_cs.modalities.fusion.wald import reduce_resolution

MODALITY = Modality(
    name=ImagePair.kind,
    title="Coarse image with a guide",
    measurement_type=ImagePair,
    physics_module=f"{__name__}.physics",
    read_options=PairReadOptions,
    variable_names=detection.VARIABLE_NAMES,
    detect=detection.compute_priority,
    build_measurement=loader.build_measurement,
    axis_convention=PairAxisConvention(),
    read_hooks=PairReadHooks(),
    required_input="guide",
    simulations=(
        SimulationSpec(
            "pair",
            "Coarse image with a guide",
            PairSimulationOptions,
            f"{__name__}.simulation:simulate_measurement",
        ),
    ),
    interface_hooks=INTERFACE_HOOKS,
    compute_scores=compute_pair_scores,
    reduce_resolution=reduce_resolution,
    inference_hooks=InferenceHooks(misfit_causes="the data and the guide are not aligned"),
    rank=40,
)
