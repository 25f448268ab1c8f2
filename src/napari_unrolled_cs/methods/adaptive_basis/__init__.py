"""Reconstruction of coded snapshots with a spectral basis that adapts to the data."""

from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.modalities.cassi.measurement import Snapshot

ADAPTIVE_BASIS = Method(
    name="adaptive-basis",
    title="Adaptive basis",
    summary="For snapshots of lasers, LEDs and dyes. It learns their spectra from the data.",
    citation="Accelerated GAP (X. Yuan, ICIP 2016), with total variation on the principal "
    "components of the spectra",
    accepts=(Snapshot,),
    solver=f"{__name__}.solver:AdaptiveBasisSolver",
    parameters=Parameters,
    rank=55,
)
