"""napari's reader takes a file as a measurement only if it matches the signature of a modality."""

import h5py
import numpy as np
import pytest
import scipy.io

import napari_unrolled_cs as ucs
from napari_unrolled_cs.gui import reader
from napari_unrolled_cs.io import layers


def make_pixels(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


IMAGE = make_pixels(16, 16)
VOLUME = make_pixels(20, 16, 16)
COMPLEX_IMAGE = IMAGE + 1j * IMAGE.T
ORDINARY_FILES = {
    "segmentation": {"raw": VOLUME, "mask": (5 * VOLUME).astype(np.uint8)},
    "masked volume": {"data": VOLUME, "mask": VOLUME > 0.5},
    "masked image": {"data": IMAGE, "mask": IMAGE > 0.5},
    "instance masks": {"data": IMAGE, "masks": VOLUME > 0.5},
    "deep stack": {"image": VOLUME, "label": VOLUME > 0.5},
    "two channels": {"exported_data": make_pixels(16, 16, 2)},
    "two matrices": {"A": IMAGE, "B": IMAGE},
    "adjacency": {"data": IMAGE, "matrix": IMAGE},
    "coordinates": {"x": np.arange(16.0), "y": np.arange(9.0), "phi": IMAGE[:9]},
    "mesh grid": {"y": np.mgrid[:16, :16][0], "img": IMAGE, "mask": VOLUME > 0.5},
    "angles": {"data": VOLUME, "phi": np.arange(20.0)},
    "table": {"measurements": make_pixels(7, 5), "mask": IMAGE > 0.5},
    "camera pan": {"data": VOLUME, "pan": np.arange(20.0)},
    "two wavelength lists": {"wavelength": np.arange(5), "wavelengths": np.arange(6), "im": IMAGE},
    "scale factor": {"data": IMAGE, "factor": np.array(2)},
    "hologram": {"data": COMPLEX_IMAGE},
    "tiny": {"values": np.eye(2)},
}
MEASUREMENT_FILES = {
    "phi": ("block-cs", {"y": make_pixels(2, 2, 6), "phi": make_pixels(6, 16)}),
    "A": ("block-cs", {"y": make_pixels(6), "A": make_pixels(6, 16)}),
    "any data name": ("block-cs", {"counts": make_pixels(2, 2, 6), "phi": make_pixels(6, 16)}),
    "video": ("cassi", {"meas": IMAGE, "mask": make_pixels(16, 16, 8) > 0.5}),
    "dispersion": ("cassi", {"data": make_pixels(16, 70), "mask": IMAGE > 0.5}),
    "kspace": ("mri", {"kspace": COMPLEX_IMAGE}),
    "pansharpening": ("pair", {"ms": make_pixels(8, 8, 4), "pan": IMAGE}),
    "psf": ("degraded", {"y": IMAGE, "psf": np.ones((3, 3))}),
}


def write_arrays(path, arrays):
    if path.suffix == ".mat":
        scipy.io.savemat(path, arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


@pytest.mark.parametrize("suffix", [".mat", ".h5"])
@pytest.mark.parametrize("name", ORDINARY_FILES)
def test_an_ordinary_file_opens_as_its_arrays(name, suffix, open_layers, tmp_path):
    arrays = ORDINARY_FILES[name]
    opened_layers = open_layers(write_arrays(tmp_path / f"file{suffix}", arrays))
    shapes = {
        variable.name: variable.shape
        for variable in map(layers.get_file_variable, opened_layers)
        if variable
    }
    assert shapes == {
        key: np.atleast_2d(array).shape for key, array in arrays.items() if array.ndim
    }


@pytest.mark.parametrize("suffix", [".mat", ".h5"])
@pytest.mark.parametrize("name", MEASUREMENT_FILES)
def test_a_signature_gives_a_measurement(name, suffix, open_layers, tmp_path):
    kind, arrays = MEASUREMENT_FILES[name]
    layer = open_layers(write_arrays(tmp_path / f"file{suffix}", arrays))[-1]
    assert layers.get_layer_content(layer).kind == kind


@pytest.mark.parametrize("kind", ["block-cs", "cassi", "mri", "pair", "inpaint", "downsample"])
def test_an_exported_measurement_opens_as_one(kind, open_layers, tmp_path):
    measurement = ucs.simulate(make_pixels(6, 32, 32), kind)
    layer = open_layers(ucs.write(tmp_path / "file.mat", measurement))[-1]
    assert layers.get_layer_content(layer).image_shape == measurement.image_shape


def test_read_and_the_open_button_need_no_signature(open_widget, wait_for_job, viewer, tmp_path):
    path = write_arrays(tmp_path / "file.mat", ORDINARY_FILES["masked image"])
    assert ucs.read(path).kind == "degraded"
    widget = open_widget("Linear estimate")
    widget.open_files(path)
    wait_for_job(widget)
    assert layers.get_layer_content(viewer.layers[-1]).kind == "degraded"


def test_unusual_datasets_do_not_hide_the_others(open_layers, tmp_path, monkeypatch):
    messages = []
    monkeypatch.setattr(reader, "show_warning", messages.append)
    write_arrays(tmp_path / "other.h5", {"data": IMAGE})
    with h5py.File(tmp_path / "file.h5", "w") as file:
        file["group/raw"] = VOLUME.astype(">f4")
        file["precise"] = IMAGE.astype(np.longdouble)
        file["text"] = "a description"
        file["link"] = h5py.ExternalLink("other.h5", "data")
        file.create_dataset("unwritten", (300, 256, 256), "u1", chunks=(1, 64, 64))
        layout = h5py.VirtualLayout(IMAGE.shape, IMAGE.dtype)
        layout[:] = h5py.VirtualSource("other.h5", "data", IMAGE.shape)
        file.create_virtual_dataset("virtual", layout)
    names = [layer.name for layer in open_layers(tmp_path / "file.h5")]
    assert names == ["file group.raw", "file precise", "file unwritten"]
    assert messages == ["These arrays of file.h5 cannot be read: virtual."]


def test_a_group_that_resembles_ismrmrd_opens_as_plain_layers(open_layers, tmp_path):
    path = write_arrays(tmp_path / "file.h5", {"scan/xml": "<settings/>", "scan/data": VOLUME})
    (layer,) = open_layers(path)
    np.testing.assert_array_equal(layer.data, VOLUME)


def test_a_cell_array_opens_as_a_layer_for_each_element(open_layers, tmp_path):
    cells = np.array([IMAGE, IMAGE[:8]], object)
    opened_layers = open_layers(write_arrays(tmp_path / "file.mat", {"frames": cells}))
    assert [layer.data.shape for layer in opened_layers] == [(16, 16), (8, 16)]


@pytest.mark.parametrize("suffix", [".mat", ".h5", ".mrd", ".cfl", ".ucs"])
def test_a_damaged_file_raises_its_error(suffix, open_layers, tmp_path):
    path = tmp_path / f"file{suffix}"
    path.write_bytes(b"no header" * 30)
    with pytest.raises(ucs.Error, match="file"):
        open_layers(path)
