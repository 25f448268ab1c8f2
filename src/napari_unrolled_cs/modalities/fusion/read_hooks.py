"""The reading steps that are specific to image pairs."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from typing_extensions import override

from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.detection import DetectionInput
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.read_hooks import ReadHooks, Reduction
from napari_unrolled_cs.core.read_options import ReadOptions, Source
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.io import layers, registry, variables
from napari_unrolled_cs.modalities.fusion.measurement import ImagePair
from napari_unrolled_cs.modalities.fusion.sources import read_pair_directory


class PairReadHooks(ReadHooks):
    """Takes directories of bands, and data whose guide comes from another source."""

    usage_hint = "For a coarse image give guide= (--guide)."
    scene_options = ("guide",)
    frame_fields: ClassVar[Mapping[str, Reduction]] = {"guide": "mean"}

    @override
    def has_firm_evidence(self, contents: DetectionInput) -> bool:
        guide = contents.find_variable("guide")
        has_guide = guide is not None and guide.array.ndim > 1
        return has_guide and contents.data.role in ("coarse", "data")

    @override
    def read_directory(self, directory: Path) -> Arguments:
        return read_pair_directory(directory)

    @override
    def accepts_unloaded_source(self, source: Source, options: ReadOptions) -> bool:
        guide = options.get_value("guide")
        if guide is None or isinstance(guide, dict):  # a recipe names a variable with a dict
            return False
        if layers.is_layer(source):
            content = layers.get_layer_content(source)
            return content is None or isinstance(content, Reconstruction)
        is_path = isinstance(source, str | os.PathLike)
        # The other arrays of a file may complete the pair.
        return not (is_path and registry.has_named_arrays(Path(source)))

    @override
    def find_data(self, arrays: Mapping[str, Array], options: ReadOptions) -> Array | None:
        has_guide = (
            options.has_value("guide") or variables.find_variable(arrays, "guide") is not None
        )
        has_data_name = "data" in map(variables.get_role, arrays)
        data = (
            variables.find_variable(arrays, "coarse") if has_guide and not has_data_name else None
        )
        if data is None and options.kind == ImagePair.kind and len(arrays) == 1:
            return next(iter(arrays.values()))
        return data
