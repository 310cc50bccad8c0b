#pragma once

#include <cuda_runtime_api.h>

#include "points.h"

cudaError_t nearest_cuda(Points x, Points y, std::int64_t* out, cudaStream_t stream);
