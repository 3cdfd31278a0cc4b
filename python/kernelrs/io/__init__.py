"""Files: LIBSVM's data and models, tables, and `.krs` model files that run no code when loaded."""

from kernelrs._reexport import publish
from kernelrs.io._krs import load, read_metadata, save
from kernelrs.io._libsvm_data import read_libsvm, write_libsvm
from kernelrs.io._libsvm_model import load_libsvm_model, save_libsvm_model
from kernelrs.io._table import read_table

__all__ = [
    "load",
    "load_libsvm_model",
    "read_libsvm",
    "read_metadata",
    "read_table",
    "save",
    "save_libsvm_model",
    "write_libsvm",
]

publish(globals())
