import pytest
from napari.components import ViewerModel
from npe2 import PluginManager

PLUGIN_NAME = "napari-unrolled-cs"
TIMEOUT_MS = 60_000


@pytest.fixture
def viewer(make_napari_viewer):
    return make_napari_viewer()


@pytest.fixture
def open_layers():
    """Return a function that opens a file with the plugin's reader, in a viewer with no window."""
    PluginManager.instance().discover()
    return lambda path: ViewerModel().open(path, plugin=PLUGIN_NAME)


@pytest.fixture
def open_widget(viewer):
    """Return a function that docks the widget with a title, and returns it."""
    return lambda title: viewer.window.add_plugin_dock_widget(PLUGIN_NAME, title)[1]


@pytest.fixture
def wait_for_job(qtbot):
    """Return a function that waits until a widget has released its job."""
    return lambda widget: qtbot.waitUntil(lambda: widget.job is None, timeout=TIMEOUT_MS)


@pytest.fixture
def click_and_wait(wait_for_job):
    """Return a function that clicks a widget's enabled button, and waits for the job."""

    def click_button(widget, button):
        assert button.isEnabled()
        button.click()
        wait_for_job(widget)

    return click_button
