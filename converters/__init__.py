"""One module per raw format. A new one is a `Converter` added to this table."""

from fr3ds.converters import gello_hdf5, gello_pickles, lerobot

CONVERTERS = {
    converter.name: converter for converter in (lerobot.CONVERTER, gello_hdf5.CONVERTER, gello_pickles.CONVERTER)
}
