import json
import struct
import sys
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from pylibCZIrw import czi

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.acquisition import Acquisition, Channel
from napari_unrolled_cs.io import lazy, registry

STACK = np.random.default_rng(0).integers(1, 4000, (2, 3, 2, 12, 10), "u2")
"""Axes TZCYX."""
CHANNELS = (
    Channel("DAPI <µ>", 461, 405, 1.45, 1.512, "widefield"),
    Channel("GFP", 509, 488, 1.45, 1.512, "spinning-disk"),
)
GEOMETRY = ucs.Geometry(
    (2.5, 0.3, 1, 0.125, 0.25),
    units=("second", "um", "pixel", "um", "um"),
    axis_labels=("t", "z", "c", "", ""),
).with_ndim(5)


@pytest.fixture(scope="module")
def result():
    measurement = ucs.Degraded(STACK, noise=1, geometry=GEOMETRY, acquisition=Acquisition(CHANNELS))
    return ucs.reconstruct(measurement, "linear")


def test_ome_tiff_output_states_its_axes_and_optics(result, tmp_path):
    path = ucs.write(tmp_path / "result.ome.tif", result)
    document = tifffile.xml2dict(tifffile.tiffcomment(path))["OME"]
    pixels = document["Image"]["Pixels"]
    assert [pixels[f"Size{axis}"] for axis in "TZC"] == [2, 3, 2]
    assert pixels["TimeIncrement"] == 2.5
    assert pixels["PhysicalSizeZ"] == 0.3
    assert [channel["EmissionWavelength"] for channel in pixels["Channel"]] == [461, 509]
    assert document["Instrument"]["Objective"]["LensNA"] == 1.45
    np.testing.assert_array_equal(tifffile.imread(path), result.image)


@pytest.mark.parametrize("name", ["r.ome.tif", "r.tif", "r.ucs", "r.ome.zarr"])
def test_axes_steps_and_channels_round_trip(result, tmp_path, name):
    actual = ucs.read(ucs.write(tmp_path / name, result), psf=1)
    assert actual.geometry == GEOMETRY
    expected = tuple(Channel(each.name) for each in CHANNELS) if name == "r.tif" else CHANNELS
    assert actual.acquisition.channels == expected


def test_a_hyperstack_is_reordered_for_imagej(result, tmp_path):
    geometry = GEOMETRY.select_axes([2, 1, 0, 3, 4])
    relabelled = replace(result, measurement=result.measurement.replace_metadata(geometry=geometry))
    with tifffile.TiffFile(ucs.write(tmp_path / "r.tif", relabelled)) as file:
        assert file.series[0].axes == "TZCYX"
        assert json.loads(file.imagej_metadata["Info"])["report"]["method"] == "linear"
        np.testing.assert_array_equal(file.asarray(), result.image.transpose(2, 1, 0, 3, 4))


@pytest.mark.parametrize("name", ["r.tif", "r.ome.tif", "r.ome.zarr"])
def test_a_deconvolved_volume_keeps_its_axes(result, tmp_path, name):
    source_path = ucs.write(tmp_path / "source.ome.tif", result)
    measurement = ucs.read(source_path, psf=np.ones((3, 3, 3)), noise=1)
    volume_result = ucs.reconstruct(measurement, "linear")
    contents = registry.read_file(ucs.write(tmp_path / name, volume_result), raw=True)
    geometry = contents.geometry
    order = [*map(geometry.axis_labels.index, "tcz"), 3, 4]
    assert geometry.select_axes(order).spacing == (2.5, 1, 0.3, 0.125, 0.25)
    assert [channel.name for channel in contents.acquisition.channels] == ["DAPI <µ>", "GFP"]
    np.testing.assert_array_equal(contents[""].transpose(order), volume_result.image)


def test_ome_zarr_channel_names_reach_other_readers(result, tmp_path):
    path = ucs.write(tmp_path / "r.ome.zarr", result)
    contents = registry.read_file(path, raw=True)
    assert [channel.name for channel in contents.acquisition.channels] == ["DAPI <µ>", "GFP"]
    assert contents.geometry.spacing == (2.5, 1, 0.3, 0.125, 0.25)


def test_each_imagej_axis_has_its_own_unit(tmp_path):
    metadata = {"unit": "\\u00B5m", "yunit": "mm", "zunit": "nm", "spacing": 300}
    metadata |= {"axes": "TZCYX", "finterval": 2, "tunit": "min"}
    tifffile.imwrite(tmp_path / "a.tif", STACK, imagej=True, resolution=(10, 10), metadata=metadata)
    assert ucs.read(tmp_path / "a.tif", psf=1).geometry.spacing == (120, 0.3, 1, 100, 0.1)


@pytest.mark.parametrize("scene_count", [1, 2])
def test_czi_scenes_have_their_axes_and_channels(tmp_path, scene_count):
    path = tmp_path / "a.czi"
    with czi.create_czi(str(path)) as file:
        for scene, *index in np.ndindex(scene_count, *STACK.shape[:3]):
            plane = dict(zip("TZC", index, strict=True))
            file.write(STACK[tuple(index)] + scene, (20 * scene, 0), plane, scene=scene)
        file.write_metadata("a", {0: "DAPI", 1: "GFP"}, 0.25e-6, 0.125e-6, 0.3e-6)
    actual = ucs.read(path, psf=1, variable="scene 2" if scene_count == 2 else None)
    np.testing.assert_array_equal(actual.data, STACK.swapaxes(1, 2) + scene_count - 1)
    assert actual.geometry.spacing == (1, 1, 0.3, 0.125, 0.25)
    assert [channel.name for channel in actual.acquisition.channels] == ["DAPI", "GFP"]


def write_lif(path, stack):
    """Write a ZCYX stack of uint16 as version 2, with steps of 0.3 um in z and 0.1 um in x and y."""
    z_stride, channel_stride, y_stride, x_stride = stack.strides
    axes = zip((3, 2, 1), (0, 2, 3), (0.3, 0.1, 0.1), (z_stride, y_stride, x_stride), strict=True)
    dimensions = "".join(
        f'<DimensionDescription DimID="{code}" NumberOfElements="{stack.shape[axis]}" Origin="0" '
        f'Length="{(stack.shape[axis] - 1) * step}e-6" Unit="m" BytesInc="{stride}" BitInc="0"/>'
        for code, axis, step, stride in axes
    )
    channels = "".join(
        '<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" '
        'Min="0" Max="65535" Unit="" LUTName="Gray" IsLUTInverted="0" BitInc="0" '
        f'BytesInc="{index * channel_stride}"/>'
        for index in range(stack.shape[1])
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children>'
        f'<Element Name="series"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
        f'<Dimensions>{dimensions}</Dimensions></ImageDescription><Attachment Name="HardwareSetting">'
        '<ATLConfocalSettingDefinition NumericalAperture="1.4" RefractionIndex="1.518"/></Attachment>'
        f'</Image></Data><Memory Size="{stack.nbytes}" MemoryBlockID="M"/></Element>'
        "</Children></Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 16, 0x2A, stack.nbytes, 0x2A, 1) + "M".encode("utf-16-le")
    path.write_bytes(header + block + stack.tobytes())
    return path


@pytest.mark.parametrize("lazy_bytes", [100, 2**27])
def test_lif_has_its_voxel_size_and_optics(tmp_path, monkeypatch, lazy_bytes):
    monkeypatch.setattr(lazy, "LAZY_BYTES", lazy_bytes)
    actual = ucs.read(write_lif(tmp_path / "a.lif", STACK[0]), psf=1)
    np.testing.assert_array_equal(actual.data, STACK[0])
    np.testing.assert_array_equal(actual.data[1, :, 2:5, 3], STACK[0][1, :, 2:5, 3])
    assert actual.geometry.spacing == pytest.approx((0.3, 1, 0.1, 0.1))
    assert actual.acquisition.channels == (Channel(None, None, None, 1.4, 1.518, "confocal"),) * 2


@pytest.mark.parametrize(
    ("extra", "module"), [("nd2", "nd2"), ("lif", "liffile"), ("czi", "pylibCZIrw.czi")]
)
def test_vendor_formats_report_damage_and_a_missing_extra(tmp_path, monkeypatch, extra, module):
    path = tmp_path / f"a.{extra}"
    path.write_bytes(b"not an image" * 100)
    with pytest.raises(ucs.Error, match=path.name):
        ucs.read(path, psf=1)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ucs.Error, match=rf"pip install .*\[{extra}\]"):
        ucs.read(path, psf=1)
