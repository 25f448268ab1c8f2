"""napari's writer contribution. It does not import torch."""

from napari_unrolled_cs.api.write import write
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.gui.layers.attributes import LayerData
from napari_unrolled_cs.io.layers import extract_content


def write_layer(path: str, layer_data: list[LayerData]) -> list[str]:
    """Save the measurement or result that a layer carries, and return the written paths.

    Parameters
    ----------
    path
        The ``.ucs`` file.
    layer_data
        The data, attributes and type of each selected layer. There must be exactly one.
    """
    if len(layer_data) != 1:
        raise Error(
            f"A .ucs file holds one image layer, but {len(layer_data)} layers are selected."
        )
    data, attributes, _ = layer_data[0]
    return [str(write(path, extract_content(data, attributes, keep_calibration=True)))]
