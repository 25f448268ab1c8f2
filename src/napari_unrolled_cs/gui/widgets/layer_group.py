"""Running one job for each of several layers that are selected in napari's layer list."""

from collections.abc import Callable

from napari.layers import Image
from napari.viewer import Viewer
from typing_extensions import override

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.gui.widgets.result_panel import ResultPanel
from napari_unrolled_cs.gui.workers.job import Job


class LayerGroupPanel(ResultPanel):
    """A panel whose input is one layer, or several that were selected together.

    The group persists while only other layers are selected, such as a Shapes layer or a result.

    Parameters
    ----------
    viewer, introduction
        As in :class:`JobPanel`.
    """

    def __init__(self, viewer: Viewer, introduction: str) -> None:
        super().__init__(viewer, introduction)
        self._group: list[Image] = []
        self._pending_jobs: list[Job] = []
        self.layer_selector.setToolTip("To run on several layers, select them in the layer list.")
        self.layer_selector.activated.connect(self._clear_group)

    @property
    def layers(self) -> list[Image]:
        """The inputs, from bottom to top."""
        if self.layer in self._group:
            group = [
                layer
                for layer in self._input_layers
                if layer in self._group and not self.is_option_value(layer)
            ]
            if len(group) > 1:
                return group
        return [] if self.layer is None else [self.layer]

    def is_option_value(self, layer: Image) -> bool:
        """Return whether ``layer`` is assigned to a field of a form, and so is not an input."""
        return False

    @override
    def connect_viewer(self) -> None:
        super().connect_viewer()
        self.viewer.layers.selection.events.changed.connect(self._update_group)
        self._update_group()

    def start_jobs(self, create_jobs: Callable[[], list[Job]]) -> None:
        """Run the jobs of ``create_jobs()`` in order, until one fails or is cancelled."""
        if self.is_busy:
            return
        try:
            self._pending_jobs = create_jobs()
        except Error as error:
            self._show_error(str(error))
            return
        self._start_pending_job()

    @override
    def cancel_job(self) -> None:
        self._pending_jobs = []
        super().cancel_job()

    @override
    def _release_job(self) -> None:
        if self.job is not None and self.job.error is not None:
            self._pending_jobs = []
        super()._release_job()
        self._start_pending_job()

    def _start_pending_job(self) -> None:
        if self._pending_jobs:
            self.start_job(lambda: self._pending_jobs.pop(0))

    def _update_group(self) -> None:
        selected = [
            layer
            for layer in self._input_layers
            if layer in self.viewer.layers.selection and not self.is_option_value(layer)
        ]
        if len(selected) > 1 or (selected and self._group):
            self._group = selected if len(selected) > 1 else []
            self.layer = selected[0]
            self.update_controls()

    def _clear_group(self) -> None:
        self._group = []
        self.update_controls()
