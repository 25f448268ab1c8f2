import contextlib
import gc
import resource
import signal
import subprocess
import sys
import textwrap

import numpy as np
import torch

import napari_unrolled_cs as ucs


def compute_psnr(image, reference):
    return -10 * np.log10(np.mean((np.clip(image, 0, 1) - reference) ** 2))


def measure_blocks_reference(image, matrix):
    """Block measurements by an explicit loop, independent of the product's code."""
    size = round(matrix.shape[1] ** 0.5)
    row_count, column_count = (-(-extent // size) for extent in image.shape)
    padded = np.zeros((row_count * size, column_count * size))
    padded[: image.shape[0], : image.shape[1]] = image
    data = np.empty((row_count, column_count, len(matrix)))
    for row, column in np.ndindex(row_count, column_count):
        data[row, column] = (
            matrix
            @ padded[row * size : (row + 1) * size, column * size : (column + 1) * size].ravel()
        )
    return data


def measure_cassi_reference(cube, mask, step, axis=-1):
    """A snapshot by an explicit loop, independent of the product's code."""
    masked = np.moveaxis(cube * mask, axis, 1)
    band_count, length, width = masked.shape
    total_shift = int(np.ceil(abs(step) * (band_count - 1)))
    snapshot = np.zeros((length + total_shift + 1, width))
    for band, position in np.ndindex(band_count, length):
        coordinate = position + band * step + (total_shift if step < 0 else 0)
        snapshot[int(coordinate)] += (1 - coordinate % 1) * masked[band, position]
        snapshot[int(coordinate) + 1] += coordinate % 1 * masked[band, position]
    return snapshot[:-1] if axis == -2 else snapshot[:-1].T


def shift_mask(mask, band_count, step=2):
    """Return one mask per band, in detector coordinates."""
    return np.stack(
        [
            np.pad(mask, [(0, 0), (step * band, step * (band_count - 1 - band))])
            for band in range(band_count)
        ]
    )


def run_python(code):
    """Run code in a fresh interpreter, and return what it prints."""
    process = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def count_torch_objects():
    """Count the tensors and networks that are alive."""
    ucs.release_networks()
    gc.collect()
    return sum(issubclass(type(item), torch.Tensor | torch.nn.Module) for item in gc.get_objects())


def compute_centred_fft(image, axes=(-2, -1)):
    return np.fft.fftshift(
        np.fft.fftn(np.fft.ifftshift(image, axes), axes=axes, norm="ortho"), axes
    )


def make_coil_maps(size, coil_count=4):
    """Smooth coil maps whose sum of squares is 1, independent of the product's."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in size), indexing="ij")
    angles = 2 * np.pi * np.arange(coil_count)[:, None, None] / coil_count
    projection = np.cos(angles) * y + np.sin(angles) * x
    maps = np.exp(projection + 1j * (angles + 0.8 * projection))
    return maps / np.linalg.norm(maps, axis=0)


def compute_relative_error(actual, reference):
    return np.linalg.norm(actual - reference) / np.linalg.norm(reference)


@contextlib.contextmanager
def simulate_full_disk(max_file_bytes=2000):
    """Limit the size of every file that this process writes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def save_arrays(path, **arrays):
    """Write arrays with each format's own library. A name with v73 in it is MATLAB's version 7.3."""
    first_array = next(iter(arrays.values()))
    suffix = path.suffix.lower()
    if suffix == ".mat" and "v73" in path.name:
        import hdf5storage

        hdf5storage.savemat(str(path), arrays, appendmat=False, store_python_metadata=False)
    elif suffix == ".mat":
        import scipy.io

        scipy.io.savemat(path, arrays, appendmat=False)
    elif suffix in (".npy", ".npz"):
        with path.open("wb") as file:
            np.save(file, first_array) if suffix == ".npy" else np.savez(file, **arrays)
    elif suffix == ".h5":
        import h5py

        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif suffix == ".zarr":
        import zarr

        group = zarr.open_group(path, mode="w", zarr_format=2 if "v2" in path.name else 3)
        for name, array in arrays.items():
            group.create_array(name, data=np.asarray(array))
    else:
        import tifffile

        tifffile.imwrite(path, first_array, photometric="minisblack")
    return path


def make_stack(kind, camera_image, frame_count=3):
    """A small stack of each kind, whose frames differ in content and brightness."""
    planes = np.stack(
        [
            np.roll(camera_image[:45, :70], 3 * index, 1) * (1 + index % 3)
            for index in range(frame_count)
        ]
    )
    cubes = planes[:, None] * np.linspace(0.5, 1, 12)[:, None, None]
    if kind == "pair":
        return ucs.ImagePair(
            cubes[:, :4, :44, :68].reshape(-1, 4, 11, 4, 17, 4).mean((3, 5)),
            planes[:, None, :44, :68],
        )
    options = {"cassi": {"band_axis": 1}, "mri": {"coils": 4, "ratio": 0.5}, "blur": {"psf": 1.0}}
    return ucs.simulate(cubes if kind == "cassi" else planes, kind, **options.get(kind, {}))


def write_cfl(path, array):
    path.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")
    path.write_bytes(array.astype("<c8").tobytes("F"))
    return path
