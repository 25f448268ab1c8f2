"""Wald's protocol: assessing a fusion at reduced resolution, where the ground truth is known."""

import math
from dataclasses import replace

from napari_unrolled_cs.core.arrays import format_shape
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.modalities.fusion import resampling
from napari_unrolled_cs.modalities.fusion.measurement import ImagePair


def reduce_resolution(pair: ImagePair) -> ImagePair | None:
    """Downsample the data and the guide once more by their resolution ratio.

    Parameters
    ----------
    pair
        A pair of one frame.

    Returns
    -------
    ImagePair or None
        The reduced pair, whose reference is the original data. None if the data have the
        resolution of the guide.
    """
    if pair.task == "denoising":
        return None
    if pair.stack_shape:
        raise Error(
            "Scores at reduced resolution need one frame, and this pair has a stack of "
            f"{format_shape(pair.stack_shape)}."
        )
    reference = pair.load_frame(())
    row_ratio, column_ratio, _, _ = pair.placement
    row_count = int(reference.shape[1] / row_ratio)
    column_count = int(reference.shape[2] / column_ratio)
    if min(row_count, column_count) < 2:
        raise Error(
            f"The data ({format_shape(reference.shape)}) are too small to be reduced by "
            f"{row_ratio:g} again."
        )
    reference = reference[
        :, : math.ceil(row_count * row_ratio), : math.ceil(column_count * column_ratio)
    ]
    guide = resampling.apply_separable(
        pair.make_downsampling_matrix(0),
        pair.make_downsampling_matrix(1),
        pair.load_guide_frame(()),
    )
    template = ImagePair(
        reference[:, :row_count, :column_count],
        guide[:, : reference.shape[1], : reference.shape[2]],
        downsampling=pair.downsampling,
        grid=(row_ratio, column_ratio, 0, 0),
    )
    data = resampling.apply_separable(
        template.make_downsampling_matrix(0), template.make_downsampling_matrix(1), reference
    )
    return replace(template, data=data, correction=(0.0,) * 4, reference=reference, colour=False)
