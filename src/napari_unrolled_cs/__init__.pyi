from .api.batch import reconstruct_folder
from .api.compare import compare, score_folder
from .api.diagnostics import added_detail, iterates, uncertainty
from .api.read import read, read_result
from .api.reconstruct import attention_maps, reconstruct, start, wald_scores
from .api.samples import sample
from .api.simulate import simulate
from .api.train import train
from .api.write import write
from .core.errors import Error
from .core.geometry import Geometry
from .core.measurement import Measurement
from .core.result import Reconstruction
from .gui.console import reconstruct_in_background, show
from .methods.networks import release_networks
from .methods.spline_pnp.curves import learned_splines
from .modalities.block_cs.measurement import BlockCS
from .modalities.block_cs.sensing import export_patterns, sensing_matrix
from .modalities.cassi.measurement import Snapshot
from .modalities.custom.measurement import Linear
from .modalities.fusion.measurement import ImagePair
from .modalities.mri.measurement import KSpace
from .modalities.restoration.beads import average_beads
from .modalities.restoration.measurement import Degraded
from .modalities.restoration.psf_model import compute_psf

__version__: str
__all__ = [
    "BlockCS",
    "Degraded",
    "Error",
    "Geometry",
    "ImagePair",
    "KSpace",
    "Linear",
    "Measurement",
    "Reconstruction",
    "Snapshot",
    "added_detail",
    "attention_maps",
    "average_beads",
    "compare",
    "compute_psf",
    "export_patterns",
    "iterates",
    "learned_splines",
    "read",
    "read_result",
    "reconstruct",
    "reconstruct_folder",
    "reconstruct_in_background",
    "release_networks",
    "sample",
    "score_folder",
    "sensing_matrix",
    "show",
    "simulate",
    "start",
    "train",
    "uncertainty",
    "wald_scores",
    "write",
]
