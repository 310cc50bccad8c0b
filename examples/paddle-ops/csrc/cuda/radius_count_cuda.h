#pragma once

#include <cuda_runtime_api.h>

#include "points.h"

cudaError_t radius_count_cuda(Points x, Points y, float radius, std::int64_t* out, cudaStream_t stream);
