"""An unrolled Richardson-Lucy network for photon-limited deconvolution."""

from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.core.parameters import NetworkParameters
from napari_unrolled_cs.methods import richardson_lucy
from napari_unrolled_cs.modalities.restoration.measurement import Degraded

UNROLLED_RL = Method(
    name="unrolled-rl",
    title="Unrolled Richardson-Lucy",
    summary="A trained network for deconvolution under photon noise, as in fluorescence microscopy.",
    citation="Our own network, which unrolls Wiener and Richardson-Lucy steps",
    accepts=(Degraded,),
    solver=f"{__name__}.solver:UnrolledRichardsonLucy",
    parameters=NetworkParameters,
    weights=("unrolled-rl-2d", "unrolled-rl-3d"),
    find_mismatch=richardson_lucy.find_deconvolution_mismatch,
    requires_psf=True,
    supports_fine_tuning=False,
    rank=45,
)
