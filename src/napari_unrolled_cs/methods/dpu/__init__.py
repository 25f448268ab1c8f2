"""DPU (Zhang et al., CVPR 2024), in its paper size and its compact size."""

from typing import cast

from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.core.parameters import NetworkParameters
from napari_unrolled_cs.modalities.cassi.measurement import Snapshot


def select_default_weights(measurement: Measurement) -> str:
    """Return the name of the built-in weights for ``measurement``: a snapshot of a cube or a video."""
    return "dpu-cassi" if cast(Snapshot, measurement).step else "dpu-video"


DPU = Method(
    name="dpu",
    title="DPU",
    summary="A trained network for hyperspectral and video snapshots. The best choice for them.",
    citation="J. Zhang, H. Zeng, J. Cao, Y. Chen, D. Yu and Y.-P. Zhao, Dual Prior Unfolding for "
    "Snapshot Compressive Imaging, CVPR 2024",
    accepts=(Snapshot,),
    solver=f"{__name__}.solver:build_solver",
    parameters=NetworkParameters,
    weights=("dpu-cassi", "dpu-video", "dpu-authors-5", "dpu-authors-9"),
    select_default_weights=select_default_weights,
    has_attention_maps=True,
    rank=20,
)
