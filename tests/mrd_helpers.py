"""Writing ISMRMRD files with the reference library."""

import ismrmrd
import numpy as np


def make_header(
    encoded, recon=None, centre=None, trajectory="cartesian", mode="embedded", mm=(2, 3, 5)
):
    def format_space(name, size, field):
        matrix, extent = (
            "".join(f"<{a}>{n}</{a}>" for a, n in zip("xyz", v, strict=True)) for v in (size, field)
        )
        return f"<{name}><matrixSize>{matrix}</matrixSize><fieldOfView_mm>{extent}</fieldOfView_mm></{name}>"

    encoded, recon = ((*size, 1)[:3] for size in (encoded, recon or encoded))
    limits = (
        f"<kspace_encoding_step_1><center>{centre}</center></kspace_encoding_step_1>"
        if centre
        else ""
    )
    return (
        '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>'
        + format_space("encodedSpace", encoded, np.multiply(encoded, mm))
        + format_space("reconSpace", recon, np.minimum(recon, encoded) * mm)
        + f"<encodingLimits>{limits}</encodingLimits><trajectory>{trajectory}</trajectory>"
        + f"<parallelImaging><calibrationMode>{mode}</calibrationMode></parallelImaging>"
        + "</encoding></ismrmrdHeader>"
    )


def make_readout(values, flag=None, position=(0, 0, 0), centre=None, **counters):
    acquisition = ismrmrd.Acquisition.from_array(np.ascontiguousarray(values, np.complex64))
    acquisition.center_sample = centre or values.shape[1] // 2
    acquisition.read_dir[:] = (0, 1, 0)
    acquisition.phase_dir[:] = (1, 0, 0)
    acquisition.slice_dir[:] = (0, 0, 1)
    acquisition.position[:] = position
    for name, value in counters.items():
        if name == "user_0":
            acquisition.idx.user[0] = value
        else:
            setattr(acquisition.idx, name, value)
    if flag:
        acquisition.set_flag(flag)
    return acquisition


def make_lines(kspace, indices=None, **fields):
    indices = range(kspace.shape[-1]) if indices is None else indices
    return [make_readout(kspace[..., k], kspace_encode_step_1=k, **fields) for k in indices]


def write_mrd(path, xml, readouts):
    with ismrmrd.Dataset(path) as file:
        file.write_xml_header(xml)
        for acquisition in readouts:
            file.append_acquisition(acquisition)
    return path
