"""A binding of the CUDA runtime."""

cdef extern from "cuda_or_none.h":
    ctypedef int cudaError_t
    cudaError_t cudaRuntimeGetVersion(int *version)
    const char *cudaGetErrorString(cudaError_t status)


def runtime_version():
    """As in 12090, for CUDA 12.9."""
    cdef int version = 0
    cdef cudaError_t status = cudaRuntimeGetVersion(&version)
    if status:
        raise RuntimeError(cudaGetErrorString(status).decode())
    return version
