"""Baselines with no trained weights."""

from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.methods.classical.parameters import FPCParameters, TVParameters

GAP_TV = Method(
    name="gap-tv",
    title="GAP-TV",
    summary="Alternating projection with total variation. Nothing in it is trained.",
    citation="X. Yuan, Generalized Alternating Projection Based Total Variation Minimization for "
    "Compressive Sensing, ICIP 2016",
    accepts=(Measurement,),
    solver=f"{__name__}.total_variation:GapTV",
    specialised_solvers={"cassi": f"{__name__}.snapshot_baselines:SnapshotGapTV"},
    parameters=TVParameters,
    rank=60,
)

TWIST = Method(
    name="twist",
    title="TwIST",
    summary="Two-step iterative shrinkage with total variation. Nothing in it is trained.",
    citation="J. Bioucas-Dias and M. Figueiredo, A New TwIST: Two-Step Iterative Shrinkage/Thresholding "
    "Algorithms for Image Restoration, IEEE Trans. Image Process. 2007",
    accepts=(Measurement,),
    solver=f"{__name__}.total_variation:TwIST",
    specialised_solvers={"cassi": f"{__name__}.snapshot_baselines:SnapshotTwIST"},
    parameters=TVParameters,
    rank=70,
)

FPC = Method(
    name="fpc",
    title="Wavelet FPC",
    summary="Classical fixed-point continuation in a wavelet basis. Nothing in it is trained.",
    citation="E. Hale, W. Yin and Y. Zhang, Fixed-Point Continuation for l1-Minimization, "
    "SIAM J. Optim. 2008",
    accepts=(Measurement,),
    solver=f"{__name__}.fpc:FixedPointContinuation",
    parameters=FPCParameters,
    rank=80,
)

LINEAR = Method(
    name="linear",
    title="Linear estimate",
    summary="The best linear estimate under a Gaussian image prior. Quick, and invents no detail.",
    citation="The linear minimum mean square error (Wiener) estimate",
    accepts=(Measurement,),
    solver=f"{__name__}.linear:LinearEstimate",
    parameters=Parameters,
    is_baseline=True,
    rank=90,
)
