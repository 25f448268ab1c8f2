"""The guided deep decoder (Uezato, Hong, Yokoya and He 2020)."""

from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.methods.deep_decoder.parameters import DecoderParameters
from napari_unrolled_cs.modalities.fusion.measurement import ImagePair

GUIDED_DEEP_DECODER = Method(
    name="guided-deep-decoder",
    title="Guided deep decoder",
    summary="Fuses a coarse or noisy image with a sharp guide, by fitting a network to that pair alone.",
    citation="T. Uezato, D. Hong, N. Yokoya and W. He, Guided Deep Decoder: Unsupervised Image Pair "
    "Fusion, ECCV 2020",
    accepts=(ImagePair,),
    solver=f"{__name__}.solver:GuidedDeepDecoder",
    parameters=DecoderParameters,
    has_gate_maps=True,
    rank=30,
)
