#include "radius_count_cuda.h"

constexpr int kThreads = 256;

__global__ void radius_count_kernel(Points x, Points y, float radius, std::int64_t* out) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= x.count) return;
  std::int64_t count = 0;
  for (std::int64_t j = 0; j < y.count; ++j) {
    count += squared_distance(x, i, y, j) <= radius * radius;
  }
  out[i] = count;
}

cudaError_t radius_count_cuda(Points x, Points y, float radius, std::int64_t* out, cudaStream_t stream) {
  radius_count_kernel<<<(x.count + kThreads - 1) / kThreads, kThreads, 0, stream>>>(x, y, radius, out);
  return cudaGetLastError();
}
