/* The CUDA runtime. With NO_CUDA, the module still imports, as a documentation build needs, and each call fails. */
#pragma once

#ifndef NO_CUDA
#include <cuda_runtime.h>
#else
typedef int cudaError_t;
static inline cudaError_t cudaRuntimeGetVersion(int *version) { return 1; }
static inline const char *cudaGetErrorString(cudaError_t status) { return "this wheel was built without CUDA"; }
#endif
