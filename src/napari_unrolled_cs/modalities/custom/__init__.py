"""A linear operator that the user supplies as two functions."""

from napari_unrolled_cs.core.inference_hooks import InferenceHooks
from napari_unrolled_cs.core.modality import Modality
from napari_unrolled_cs.modalities.custom.measurement import Linear

MODALITY = Modality(
    name=Linear.kind,
    title="Custom operator",
    measurement_type=Linear,
    physics_module=f"{__name__}.physics",
    inference_hooks=InferenceHooks(
        removes_pedestal=True,
        misfit_causes="the forward function is not the one that measured these data",
    ),
    rank=60,
)
