"""The contributions of image fusion to layers, widgets and commands."""

from napari_unrolled_cs.core.interface_hooks import InterfaceHooks
from napari_unrolled_cs.core.lazy import Array, as_sliceable
from napari_unrolled_cs.modalities.fusion.measurement import ImagePair


def _get_guide(pair: ImagePair) -> Array:
    return as_sliceable(pair.guide).reshape(*pair.stack_shape, -1, *pair.guide.shape[-2:])


INTERFACE_HOOKS = InterfaceHooks(
    image_clip_percent=0.2,  # satellite radiances start far above zero
    data_overlays_image=True,
    guide_option="guide",
    get_guide=_get_guide,
    input_prompt="Choose the sharp guide of this image: a layer or a file.",
)
