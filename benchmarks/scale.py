"""Time and memory as images and stacks grow."""

import itertools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import skimage.data
import zarr

import napari_unrolled_cs as ucs
from benchmarks.timing import Row, measure_best_time, measure_peak_memory


def make_block_measurement(side: int) -> ucs.Measurement:
    """Return a measurement as a user has it: with no reference and no noise level."""
    image = np.tile(skimage.data.camera(), (side // 512 + 1,) * 2)[:side, :side]
    return ucs.simulate(image).replace_metadata(noise=None, reference=None)


def make_snapshot(side: int) -> ucs.Measurement:
    cube = np.tile(ucs.sample("snapshot").reference, (side // 256,) * 2)
    return ucs.simulate(cube, "cassi").replace_metadata(noise=None, reference=None)


def run_benchmark(data_directory: Path) -> Iterator[Row]:
    for name, make, sides in (
        ("Block CS", make_block_measurement, (256, 1024, 4096)),
        ("Snapshot", make_snapshot, (256, 1024)),
    ):
        previous = None
        for side in sides:
            measurement = make(side)
            elapsed = measure_best_time(
                lambda m=measurement: ucs.reconstruct(m), max(1, 2048 // side)
            )
            yield Row(f"{name}, {side}², s", elapsed)
            if previous:
                yield Row(
                    f"… time a pixel, against {side // 4}²", elapsed / previous / 16, 1.3, 1.1
                )
            previous = elapsed
    with tempfile.TemporaryDirectory() as directory:
        large = str(ucs.write(f"{directory}/large.ucs", make_block_measurement(4096)))
        used = measure_peak_memory(
            f"import napari_unrolled_cs as ucs; ucs.reconstruct(ucs.read({large!r}))"
        )
        yield Row("Peak memory for 4096², GiB", used, 2.5, 1.5)


def benchmark_stacks(data_directory: Path) -> Iterator[Row]:
    """Each stack is read from a Zarr store, and streamed to another."""
    image = skimage.data.camera()[::2, ::2] / 255
    cases = {
        "block CS": make_block_measurement(256),
        "snapshots": make_snapshot(256),
        "8-coil MRI": ucs.simulate(image, "mri", coils=8, mask="equispaced"),
        "blur": ucs.simulate(image, "blur", noise=0.01),
        "pairs, `linear`": ucs.simulate(skimage.data.astronaut()[::2, ::2], "pair"),
    }
    for name, measurement in cases.items():
        with tempfile.TemporaryDirectory() as directory:
            single_frame = str(
                ucs.write(f"{directory}/one.ucs", measurement.replace_metadata(reference=None))
            )
            peaks = []
            parts = ["data", "guide"][: 1 + (measurement.kind == "pair")]
            for count, part in itertools.product((10, 200), parts):
                frame = getattr(measurement, part)
                stack = np.broadcast_to(frame, (count, *frame.shape))
                zarr.create_array(
                    f"{directory}/{count}{part}", data=stack, chunks=(1, *frame.shape)
                )
            method = "linear" if "guide" in parts else None
            for count in (10, 200):
                code = f"""
                    import dataclasses, zarr, napari_unrolled_cs as ucs
                    lazy = {{part: zarr.open(f"{directory}/{count}{{part}}") for part in {parts}}}
                    stack = dataclasses.replace(ucs.read({single_frame!r}), **lazy)
                    ucs.reconstruct(stack, {method!r}, out="{directory}/r.ome.zarr")
                """
                peaks.append(measure_peak_memory(code))
        yield Row(
            f"Peak memory, 200 lazy frames against 10: {name}", peaks[1] / peaks[0], 1.2, 1.05
        )


def benchmark_cluster(data_directory: Path) -> Iterator[Row]:
    """The client, the scheduler and the workers share this machine's cores."""
    from distributed import Client

    single_frame = make_block_measurement(512)
    cases = {
        "40 frames of 512²": ucs.BlockCS(np.stack([single_frame.data] * 40), single_frame.matrix),
        "one frame of 3072²": make_block_measurement(3072),
    }
    times = {name: [math.inf] * 2 for name in cases}
    for workers in (1, 2) * 2:  # in turn, since the machine's speed drifts
        with Client(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as client:
            for name, measurement in cases.items():
                elapsed = measure_best_time(
                    lambda m=measurement: ucs.reconstruct(m, client=client), 1
                )
                times[name][workers - 1] = min(times[name][workers - 1], elapsed)
    for name, (one_worker_seconds, two_worker_seconds) in times.items():
        yield Row(
            f"Two one-thread Dask workers against one, {name}",
            one_worker_seconds / two_worker_seconds,
            1.6,
            1.9,
        )
        yield Row("… two workers, s", two_worker_seconds)
        yield Row("… no cluster, s", measure_best_time(lambda m=cases[name]: ucs.reconstruct(m), 1))
