"""UFC-Net (Wang and Gan, CVPR 2024), in its paper size and its compact size."""

from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.core.parameters import NetworkParameters
from napari_unrolled_cs.modalities.block_cs.measurement import BlockCS
from napari_unrolled_cs.modalities.mri.measurement import KSpace

UFC_NET = Method(
    name="ufc-net",
    title="UFC-Net",
    summary="A trained network for block and single-pixel cameras, and for MRI. The best choice for them.",
    citation="X. Wang and H. Gan, UFC-Net: Unrolling Fixed-point Continuous Network for Deep "
    "Compressive Sensing, CVPR 2024",
    accepts=(BlockCS, KSpace),
    solver=f"{__name__}.solver:build_solver",
    parameters=NetworkParameters,
    weights=("ufc-learned", "ufc-any", "ufc-mri"),
    rank=10,
)
