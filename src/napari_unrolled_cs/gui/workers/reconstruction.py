"""A background reconstruction with a live preview layer."""

import os
import time
from collections.abc import Generator, Hashable
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from napari.layers import Image
from napari.viewer import Viewer
from typing_extensions import override

from napari_unrolled_cs.api.read import read_for_method
from napari_unrolled_cs.api.reconstruct import start
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import select_method
from napari_unrolled_cs.core.modality import get_modality
from napari_unrolled_cs.core.result import Reconstruction
from napari_unrolled_cs.gui.layers.attributes import LayerData, estimate_contrast_limits
from napari_unrolled_cs.gui.layers.content import (
    build_image_layer,
    build_measurement_layers,
    get_method_title,
)
from napari_unrolled_cs.gui.layers.overlay import Overlay, get_layer_style, transpose_layer
from napari_unrolled_cs.gui.viewer import add_layers, fit_view_to_layer
from napari_unrolled_cs.gui.workers.job import Job
from napari_unrolled_cs.gui.workers.selection import ViewerSelection
from napari_unrolled_cs.io.layers import (
    METADATA_KEY,
    Layer,
    LayerMetadata,
    get_layer_content,
    is_layer,
    resolve_measurement,
)

if TYPE_CHECKING:
    from napari_unrolled_cs.inference.session import ReconstructionSession

MIN_PREVIEW_INTERVAL = 0.5
"""In seconds. Previews slow the run, so the interval doubles up to ``MAX_PREVIEW_INTERVAL``."""
MAX_PREVIEW_INTERVAL = 10
MAX_PREVIEW_TIME_FRACTION = 0.04
"""The largest fraction of the run time that the previews of a large image may take."""
_input_ids: dict[Hashable, Hashable] = {}
"""The ``unique_id`` of the input layer, by that of each result layer."""


class _Update(NamedTuple):
    done: int
    total: int
    preview: LayerData | None


class ReconstructionJob(Job):
    """A reconstruction whose iterates appear in a layer.

    ``result`` is the reconstruction once ``running`` is false, unless there is an ``error``.
    A cancelled run keeps its latest iterate.

    Parameters
    ----------
    viewer
        Receives the layers.
    source
        A measurement, a result or a layer.
    method
        The name of the method, or None for the default.
    parameters
        The keyword arguments of ``reconstruct``.
    read_options
        The keyword arguments of ``read``, if ``source`` is a layer of raw data.
    selection
        The region to reconstruct, or None for the whole image.
    """

    def __init__(
        self,
        viewer: Viewer,
        source: Measurement | Reconstruction | Image,
        method: str | None,
        parameters: dict[str, Any],
        read_options: dict[str, Any] | None = None,
        selection: ViewerSelection | None = None,
    ) -> None:
        super().__init__(self._reconstruct)
        self.layer: Any = None
        self._viewer = viewer
        self._method = method
        self._parameters = parameters
        self._selection = selection
        self._result_layers: list[LayerData] = []
        self._source_layer = cast(Layer, source if is_layer(source) else None)
        self._name: str = self._source_layer.name if self._source_layer else "measurement"
        if read_options is None and self._source_layer and not get_layer_content(source):
            read_options = {}
        self._read_options = read_options
        self._style = get_layer_style(self._source_layer) if self._source_layer else {}
        self._hidden_layers: list[Image] = []
        self._overlay: Overlay
        self._measurement: Measurement
        if read_options is None:
            self._measurement = resolve_measurement(source)

    @property
    def _is_streaming(self) -> bool:
        return isinstance(self._parameters.get("out"), str | os.PathLike)

    def _reconstruct(self) -> Generator[_Update | None, None, Reconstruction | None]:
        if self._read_options is not None:
            self._measurement = read_for_method(
                self._method, self._source_layer, **self._read_options
            )
            self._overlay = Overlay.from_layer(self._source_layer, self._measurement)
        else:
            self._overlay = Overlay(self._measurement)
        parameters = dict(self._parameters)
        if self._selection:
            parameters["part"] = self._selection.compute_index(
                self._overlay.measurement, self._overlay.axis_order
            )
        session = start(self._measurement, self._method, **parameters)
        completed_step_count = yield from self._iterate_updates(session)
        if not completed_step_count:
            return None
        result = session.result()
        name = f"{self._name} {get_method_title(result)}"  # a fallback method may have run
        if result.report.get("stopped_early"):
            if self._is_streaming:
                raise Error("Stopped. Run again with the same store to resume.")
            name += " (stopped)"
        elif "partial" in result.report:
            name += " (trial)"
        self._result_layers = self._overlay.build_result_layers(result, name)
        self._fit_trial_contrast(self._result_layers[-1])
        return result

    def _iterate_updates(
        self, session: "ReconstructionSession"
    ) -> Generator[_Update | None, None, int]:
        """Run ``session`` until it ends or is cancelled, and return the completed step count."""
        start_time = time.monotonic()
        next_report_time = start_time + MIN_PREVIEW_INTERVAL
        next_preview_time = next_report_time
        done = 0
        with closing(session.steps(self._raise_if_cancelled)) as steps:
            for done, total in steps:
                if self._cancel_event.is_set():
                    break
                now = time.monotonic()
                if now < next_report_time or done >= total:
                    yield None  # lets a closing viewer abort the worker
                    continue
                # A store is renamed when it is complete, which would invalidate a preview of it.
                is_preview_due = now >= next_preview_time and not self._is_streaming
                preview = self._build_preview(session) if is_preview_due else None
                yield _Update(done, total, preview)
                next_report_time = time.monotonic() + MIN_PREVIEW_INTERVAL
                if preview is not None:
                    preview_duration = time.monotonic() - now
                    next_preview_time = now + max(
                        min(now - start_time, MAX_PREVIEW_INTERVAL),
                        preview_duration / MAX_PREVIEW_TIME_FRACTION,
                    )
        return done

    def _build_preview(self, session: "ReconstructionSession") -> LayerData | None:
        if (image := session.preview()) is None:
            return None
        name = f"{self._name} {select_method(self._measurement, self._method).title}"
        layer_data = build_image_layer(image, self._overlay.measurement, name)
        self._fit_trial_contrast(layer_data)
        return transpose_layer(layer_data, self._overlay.axis_order)

    def _fit_trial_contrast(self, layer_data: LayerData) -> None:
        """Exclude the zeros around a region of a volume from the layer's contrast limits."""
        pixels, attributes, _ = layer_data
        is_volume_trial = self._selection is not None and self._measurement.spatial_ndim == 3
        if is_volume_trial and isinstance(pixels, np.ndarray) and pixels.any():
            attributes["contrast_limits"] = estimate_contrast_limits(pixels[pixels != 0])

    @override
    def _handle_update(self, update: _Update | None) -> None:
        if update is None:
            return
        self.progressed.emit(update.done, update.total)
        was_layer_removed = self.layer is not None and self.layer not in self._viewer.layers
        if update.preview is not None and not was_layer_removed:
            self._show_image(update.preview)

    @override
    def _handle_outcome(self, result: object, error: str | None) -> None:
        layer_list = self._viewer.layers
        if result is not None:
            *companions, image = self._result_layers
            self._show_image(image)
            for layer in add_layers(self._viewer, companions):
                layer_list.move(layer_list.index(layer), layer_list.index(self.layer))
            layer_list.selection.active = self.layer
        elif self.layer in layer_list:
            layer_list.remove(self.layer)
            for layer in self._hidden_layers:
                layer.visible = True
        super()._handle_outcome(result, error)

    def _show_image(self, layer_data: LayerData) -> None:
        if self.layer not in self._viewer.layers:
            self._add_image_layer(layer_data)
            return
        pixels, attributes, _ = layer_data
        self.layer.data = pixels
        if isinstance(attributes["metadata"][METADATA_KEY], LayerMetadata):
            for name in ("name", "metadata", "contrast_limits"):
                setattr(self.layer, name, attributes[name])

    def _add_image_layer(self, layer_data: LayerData) -> None:
        hooks = get_modality(self._measurement).interface_hooks
        read_options = self._read_options or {}
        # Raw data that are not in the image's coordinates are replaced by their preview.
        replaces_raw_data = (
            self._read_options is not None and self.layer is None and not hooks.data_overlays_image
        )
        if replaces_raw_data:
            for input_layer in filter(is_layer, [self._source_layer, *read_options.values()]):
                input_layer.visible = False
            name = f"{self._name} measurement"
            add_layers(self._viewer, build_measurement_layers(self._measurement, name))
        pixels, attributes, layer_type = layer_data
        if hooks.data_overlays_image and self._style and not attributes["rgb"]:
            attributes = attributes | self._style
            self._hide_summed_layers()
        (self.layer,) = add_layers(self._viewer, [(pixels, attributes, layer_type)])
        if self._source_layer:
            _input_ids[self.layer.unique_id] = self._source_layer.unique_id
        if self._measurement.band_label == "band":  # the outer bands have the lowest SNR
            central_band = self.layer.extent.world[:, -3].mean()
            self._viewer.dims.set_point(self._viewer.dims.ndim - 3, central_band)
        has_guide_layer = hooks.guide_option and is_layer(read_options.get(hooks.guide_option))
        if replaces_raw_data or (
            has_guide_layer and _exceeds_extent(self.layer, self._source_layer)
        ):
            fit_view_to_layer(self._viewer, self.layer)

    def _hide_summed_layers(self) -> None:
        """Hide the input and its earlier results, if additive blending would add the result."""
        if self._style["blending"] != "additive":
            return
        input_id = self._source_layer.unique_id
        for layer in self._viewer.layers:
            if layer.visible and (
                layer == self._source_layer or _input_ids.get(layer.unique_id) == input_id
            ):
                layer.visible = False
                self._hidden_layers.append(layer)


def _exceeds_extent(layer: Image, source_layer: Image) -> bool:
    """Return whether ``layer`` is much larger than ``source_layer``, which the view may fit."""
    size = np.ptp(layer.extent.world[:, -2:], axis=0)
    source_size = np.ptp(source_layer.extent.world[:, -2:], axis=0)
    return bool(np.any(size > 1.5 * source_size))
