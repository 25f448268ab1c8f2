"""Neumann networks (Gilton, Ongie and Willett 2020)."""

from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.core.parameters import NetworkParameters

NEUMANN = Method(
    name="neumann",
    title="Neumann network",
    summary="A trained network for blurred, coarse, incomplete and noisy images, "
    "and for your own operator.",
    citation="D. Gilton, G. Ongie and R. Willett, Neumann Networks for Linear Inverse Problems in Imaging, "
    "IEEE Trans. Comput. Imaging 2020",
    accepts=(Measurement,),
    solver=f"{__name__}.solver:build_solver",
    parameters=NetworkParameters,
    weights=("neumann", "neumann-photon"),
    supports_volumes=False,
    supports_joint_priors=False,
    denoises=True,
    rank=40,
)
