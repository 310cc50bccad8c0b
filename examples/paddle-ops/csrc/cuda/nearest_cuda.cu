#include "nearest_cuda.h"

constexpr int kThreads = 256;

__global__ void nearest_kernel(Points x, Points y, std::int64_t* out) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= x.count) return;
  std::int64_t best = -1;
  float least = 0;
  for (std::int64_t j = 0; j < y.count; ++j) {
    const float distance = squared_distance(x, i, y, j);
    if (best < 0 || distance < least) {
      best = j;
      least = distance;
    }
  }
  out[i] = best;
}

cudaError_t nearest_cuda(Points x, Points y, std::int64_t* out, cudaStream_t stream) {
  nearest_kernel<<<(x.count + kThreads - 1) / kThreads, kThreads, 0, stream>>>(x, y, out);
  return cudaGetLastError();
}
