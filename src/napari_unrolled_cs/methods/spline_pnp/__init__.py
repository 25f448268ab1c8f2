"""Plug-and-play with 1-Lipschitz spline networks (Bohra et al. 2021)."""

from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.methods.spline_pnp.curves import learned_splines
from napari_unrolled_cs.methods.spline_pnp.parameters import PnPParameters

SPLINE_PNP = Method(
    name="spline-pnp",
    title="Spline PnP",
    summary="Plug-and-play that provably converges, for any measurement. It also denoises plain images.",
    citation="P. Bohra, D. Perdios, A. Goujon, S. Emery and M. Unser, Learning Lipschitz-Controlled Activation "
    "Functions in Neural Networks for Plug-and-Play Image Reconstruction Methods, 2021",
    accepts=(Measurement,),
    solver=f"{__name__}.solver:PlugAndPlay",
    parameters=PnPParameters,
    weights=("spline-5", "spline-10", "spline-20", "spline-40"),
    denoises=True,
    load_splines=learned_splines,
    rank=50,
)
