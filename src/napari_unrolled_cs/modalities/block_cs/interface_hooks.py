"""The contributions of block compressed sensing to layers, widgets and commands."""

from napari_unrolled_cs.core.interface_hooks import ExportSpec, InterfaceHooks
from napari_unrolled_cs.modalities.block_cs.options import PatternOptions

INTERFACE_HOOKS = InterfaceHooks(
    preview_clip_percent=2,
    matches_layer_names=True,
    exports=(
        ExportSpec(
            name="patterns",
            summary="Export the learned matrix as positive and negative patterns for a "
            "micromirror device.",
            caption="The learned matrix, as patterns for a micromirror device:",
            options=PatternOptions,
            suffixes=(".tif", ".npy", ".mat"),
            exporter="napari_unrolled_cs:export_patterns",
        ),
    ),
)
