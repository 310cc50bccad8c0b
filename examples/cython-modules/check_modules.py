"""Calls the native modules that the command line names; the installed package must have no others."""

import importlib
import pkgutil
import sys

import numpy  # type: ignore[import-not-found, unused-ignore]

package = importlib.import_module("cython_modules")
names = sorted(module.name for module in pkgutil.iter_modules(package.__path__))
assert names == sorted(sys.argv[1:]), f"the package has {names}"
modules = {name: importlib.import_module("cython_modules." + name) for name in names}

values = numpy.arange(12).reshape(3, 4).T
assert modules["arrays"].sum_of_squares(values) == (values**2).sum()
print("arrays matches NumPy")

if "parallel" in modules:
    assert modules["parallel"].sum_of_squares_below(1000) == (numpy.arange(1000) ** 2).sum()
    print("parallel matches NumPy")

if "cuda" in modules:
    try:
        print("cuda has runtime", modules["cuda"].runtime_version())
    except RuntimeError as error:
        assert "built without CUDA" in str(error), error
        print("cuda says:", error)
