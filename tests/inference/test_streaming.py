"""Stacks that do not fit in memory, and results in OME-Zarr."""

import gc
import tracemalloc

import dask.array
import numpy as np
import ome_zarr.io
import ome_zarr.reader
import ome_zarr.writer
import ome_zarr_models
import pytest
import torch
import zarr
from helpers import compute_relative_error, make_stack

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.method import METHODS, list_methods
from napari_unrolled_cs.methods.classical.linear import LinearEstimate
from napari_unrolled_cs.modalities.block_cs.operator import BlockOperator
from napari_unrolled_cs.modalities.cassi.operator import SnapshotOperator

KINDS = ["block-cs", "cassi", "mri", "pair", "blur"]


def get_short_run_options(method):
    return {
        name: 3
        for name in ("iterations", "steps")
        if name in METHODS[method].parameters.model_fields
    }


def make_lazy_stack(measurement, repeat_count=1):
    """The same stack as Dask arrays, perhaps repeated."""
    arguments = measurement.get_init_arguments() | {"reference": None}
    for name in {"data", "guide"} & arguments.keys():
        frames = dask.array.from_array(arguments[name], chunks=(1, *arguments[name].shape[1:]))
        arguments[name] = dask.array.concatenate([frames] * repeat_count)
    return type(measurement)(**arguments | ({"mask": None} if measurement.kind == "mri" else {}))


@pytest.mark.parametrize("kind", KINDS)
def test_every_method_streams_what_it_gives_in_memory(kind, camera_image, tmp_path):
    stack = make_stack(kind, camera_image, frame_count=2)
    for method in (each.name for each in list_methods(stack)):
        in_memory = ucs.reconstruct(stack, method, **get_short_run_options(method))
        streamed = ucs.reconstruct(
            make_lazy_stack(stack),
            method,
            out=tmp_path / "r.ome.zarr",
            **get_short_run_options(method),
        )
        for result in (streamed, ucs.read_result(tmp_path / "r.ome.zarr")):
            assert isinstance(result.image, dask.array.Array)
            assert (result.image.shape, result.image.dtype) == (
                in_memory.image.shape,
                in_memory.image.dtype,
            )
            assert compute_relative_error(np.asarray(result.image), in_memory.image) < 1e-3, method
            assert result.report["scale"] == pytest.approx(in_memory.report["scale"])
    np.testing.assert_allclose(result.residual, in_memory.residual, atol=1e-3)
    assert [path.name for path in tmp_path.iterdir()] == ["r.ome.zarr"]


@pytest.mark.parametrize("kind", KINDS)
def test_short_and_long_stacks_hold_as_many_arrays(kind, camera_image, tmp_path):
    """Counts the bytes of NumPy's live arrays late in a run, which no clock or allocator affects."""

    def measure_live_bytes(frames):
        measurement = make_lazy_stack(make_stack(kind, camera_image, frame_count=2), frames // 2)
        tracemalloc.start()
        try:
            steps = ucs.start(
                measurement, "linear", out=tmp_path / f"{frames}.ome.zarr", noise=0.01
            ).steps()
            while next(steps).done < frames - 1:
                pass
            gc.collect()
            arrays = tracemalloc.take_snapshot().filter_traces(
                [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
            )
            return sum(trace.size for trace in arrays.traces), 4 * np.prod(measurement.frame_shape)
        finally:
            tracemalloc.stop()

    short_stack_bytes, frame_bytes = measure_live_bytes(6)
    long_stack_bytes, _ = measure_live_bytes(80 if kind == "block-cs" else 30)
    assert long_stack_bytes < short_stack_bytes + 10 * frame_bytes


@pytest.mark.parametrize(
    ("shape", "options", "names", "stored"),
    [
        ((20, 24), {}, "yx", (20, 24)),
        ((3, 20, 24), {}, "tyx", (3, 20, 24)),
        ((3, 5, 20, 24), {}, "tzyx", (3, 5, 20, 24)),
        ((2, 4, 20, 24, 3), {"channel_axis": -1}, "tczyx", (2, 3, 4, 20, 24)),
        ((2, 3, 4, 2, 8, 8), {}, "tczyx", (6, 4, 2, 8, 8)),
        (
            (5, 2, 20, 24),
            {"geometry": ucs.Geometry(axis_labels=("z", "c", "", ""))},
            "czyx",
            (2, 5, 20, 24),
        ),
    ],
)
def test_the_reference_libraries_read_any_axes(tmp_path, shape, options, names, stored):
    result = ucs.reconstruct(
        ucs.Degraded(np.random.default_rng(0).random(shape), **options), "linear", noise=0
    )
    path = ucs.write(tmp_path / "r.ome.zarr", result)
    image = ome_zarr_models.open_ome_zarr(zarr.open_group(path, mode="r"))
    assert "".join(axis.name for axis in image.ome_attributes.multiscales[0].axes) == names
    (node,) = ome_zarr.reader.Reader(ome_zarr.io.parse_url(path))()
    assert node.data[0].shape == stored
    np.testing.assert_array_equal(
        np.sort(np.asarray(node.data[0]), None), np.sort(result.image, None)
    )
    np.testing.assert_array_equal(ucs.read_result(path).image, result.image)


def test_other_viewers_get_sizes_wavelengths_and_phase(tmp_path, cube_result, complex_phantom):
    geometry = ucs.Geometry((0.5, 0.25), (10, 20), ("um", "um"))
    with_geometry = ucs.reconstruct(
        cube_result.measurement.replace_metadata(geometry=geometry), "linear"
    )
    (node,) = ome_zarr.reader.Reader(
        ome_zarr.io.parse_url(ucs.write(tmp_path / "c.ome.zarr", with_geometry))
    )()
    assert node.metadata["axes"][-1] == {"name": "x", "type": "space", "unit": "micrometer"}
    scale, translation = node.metadata["coordinateTransformations"][0]
    assert (scale["scale"], translation["translation"]) == ([1, 0.5, 0.25], [0, 10, 20])
    assert node.metadata["channel_names"][0] == f"{with_geometry.wavelengths[0]:g} nm"
    mri_result = ucs.reconstruct(ucs.simulate(complex_phantom, "mri"), "linear")
    magnitude, phase = zarr.open_group(ucs.write(tmp_path / "m.ome.zarr", mri_result))["0"][:]
    np.testing.assert_allclose(magnitude * np.exp(1j * phase), mri_result.image, atol=1e-6)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.filterwarnings("ignore")
def test_the_reference_library_image_is_read_with_its_geometry(tmp_path, version):
    data = np.random.default_rng(0).random((1, 2, 3, 16, 20))
    group = zarr.open_group(tmp_path / "a.ome.zarr", mode="w", zarr_format=2 + (version == "0.5"))
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    steps = [[{"type": "scale", "scale": [1, 1, 2, 0.5, 0.5]}]]
    fmt = ome_zarr.format.format_from_version(version)
    ome_zarr.writer.write_multiscale(
        [data], group, fmt, axes=axes, coordinate_transformations=steps
    )
    camera_image = ucs.read(tmp_path / "a.ome.zarr", psf=1)
    np.testing.assert_array_equal(camera_image.data, data[0])
    assert (camera_image.geometry.spacing, camera_image.geometry.axis_labels) == (
        (1, 2, 0.5, 0.5),
        tuple("czyx"),
    )


def stop_run(measurement, path, frames, **parameters):
    run = ucs.start(measurement, "linear", out=path, **parameters)
    steps = run.steps()
    while next(steps).done < frames:
        pass
    steps.close()
    return run


def test_a_stopped_store_resumes_and_only_for_the_same_run(camera_image, tmp_path, monkeypatch):
    stack = make_stack("block-cs", camera_image, frame_count=9)
    path = tmp_path / "r.ome.zarr"
    in_memory = ucs.reconstruct(stack, "linear")
    solver_calls = []
    solve = LinearEstimate.iterate_solutions
    assert stop_run(stack, path, 3).result().report["stopped_early"]
    assert not path.exists()
    with pytest.raises(ucs.Error, match="unfinished"):
        ucs.read_result(tmp_path / "r.ome.zarr.partial")
    monkeypatch.setattr(
        LinearEstimate,
        "iterate_solutions",
        lambda *arguments: solver_calls.append(1) or solve(*arguments),
    )
    resumed = ucs.reconstruct(stack, "linear", out=path)
    assert 0 < len(solver_calls) <= 8
    assert compute_relative_error(np.asarray(resumed.image), in_memory.image) < 1e-5
    for name in ("misfit", "psnr"):
        assert resumed.report[name] == pytest.approx(in_memory.report[name], abs=1e-4)
    changed = ucs.BlockCS(
        stack.data[::-1], stack.matrix, stack.shape, noise=0, reference=stack.reference
    )
    for other, parameters in ((changed, {}), (stack, {"noise": 0.1})):
        stop_run(stack, path, 3)
        result = ucs.reconstruct(other, "linear", out=path, **parameters)
        assert (
            compute_relative_error(
                np.asarray(result.image), ucs.reconstruct(other, "linear", **parameters).image
            )
            < 1e-5
        )


@pytest.mark.parametrize("failure", [torch.OutOfMemoryError, MemoryError])
@pytest.mark.parametrize("kind", ["block-cs", "cassi"])
def test_a_device_that_runs_out_of_memory_gets_smaller_tiles(
    camera_image, monkeypatch, kind, failure
):
    image = np.tile(camera_image, (4, 1))
    scene = (
        image * np.linspace(0.5, 1, 28)[:, None, None] if kind == "cassi" else np.stack([image] * 2)
    )
    measurement = ucs.simulate(scene, kind)
    in_memory = ucs.reconstruct(measurement)

    def fail_on_large_tiles(self, y):
        if y.shape[1] > (6 if kind == "block-cs" else 100):
            raise failure("CUDA out of memory.")
        return self, y

    monkeypatch.setattr(
        BlockOperator if kind == "block-cs" else SnapshotOperator,
        "compress_coils",
        fail_on_large_tiles,
    )
    result = ucs.reconstruct(measurement)
    assert result.recipe["parameters"]["tile"] <= 128
    assert "Memory ran out" in result.report["notes"][-1]
    assert compute_relative_error(result.image, in_memory.image) < 0.03
    assert result.report["psnr"] > in_memory.report["psnr"] - 0.2
