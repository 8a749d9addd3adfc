"""One module per raw format. A new one is a `Converter` added to this table; the first to recognise a path reads it."""

from fr3ds.converters import fdn_arrays, gello_hdf5, gello_pickles, lerobot, rh20t, tables

CONVERTERS = {
    converter.name: converter
    for converter in (
        lerobot.CONVERTER,
        rh20t.CONVERTER,
        gello_pickles.CONVERTER,
        fdn_arrays.CONVERTER,
        tables.HYDRAULIC,
        tables.CONVERTER,
        gello_hdf5.CONVERTER,  # after the tables, since a MATLAB file can be HDF5
    )
}
