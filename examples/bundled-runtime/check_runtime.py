"""Calls each back end of the installed wheel, and checks where its vendor's library was loaded from."""

import importlib
import sysconfig
from pathlib import Path

# By name, since the build writes a part of the package.
runtime = importlib.import_module("bundled_runtime")
version = importlib.import_module("bundled_runtime.version")

KERNEL = """
#include <runtime_device.cuh>
extern "C" __global__ void relu(float* x) { x[threadIdx.x] = runtime_relu(x[threadIdx.x]); }
"""

# For each back end: a header, the libraries that it loads, and their package.
EXPECTED = {
    "plain": ("runtime.h", ["libbackend-plain"], "bundled_runtime"),
    "onednn": ("oneapi/dnnl/dnnl.h", ["libdnnl"], "bundled_runtime"),
    "mkl": ("mkl_cblas.h", ["libmkl_rt", "libmkl_core"], "bundled_runtime"),
    "rocm": ("hsa/hsa.h", ["libhsa-runtime64"], "bundled_runtime"),
    "gpu": ("runtime_device.cuh", ["libcudart", "libnvrtc"], "nvidia"),
}


def call(backend: str) -> None:
    if backend == "gpu":
        assert ".entry relu" in runtime.compile_kernel(KERNEL)
        assert runtime.status_text(2, backend) == "cudaErrorMemoryAllocation"
    elif backend == "rocm":
        assert runtime.status_text(0, backend).startswith("HSA_STATUS_SUCCESS")
    else:
        product = runtime.matmul([[1, 2, 3], [4, 5, 6]], [[7, 8], [9, 10], [11, 12]], backend)
        assert product == [[58, 64], [139, 154]], product


def loaded(library: str) -> Path:
    lines = Path("/proc/self/maps").read_text().splitlines()
    [path] = {line[line.index("/") :] for line in lines if f"/{library}.so" in line}
    return Path(path)


def main() -> None:
    for backend in version.backends:
        call(backend)
        header, libraries, package = EXPECTED[backend]
        assert (runtime.INCLUDE / header).is_file(), header
        folder = Path(sysconfig.get_path("platlib"), package).resolve()
        for path in map(loaded, libraries):
            assert folder in path.parents, path
        print(f"{backend}: works, with {' and '.join(libraries)} from {package}")


if __name__ == "__main__":
    main()
