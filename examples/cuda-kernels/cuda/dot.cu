#include <kernels.h>

#include "device.h"
#include "warp.cuh"

static __global__ void dot_kernel(int n, const float *x, const float *y, float *total) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = warp_sum(i < n ? x[i] * y[i] : 0.0f);
  if (threadIdx.x % warp_size == 0) atomicAdd(total, sum);
}

float dot(int n, const float *x, const float *y) {
  float total = 0;
  DeviceArray device_x(n, x), device_y(n, y), device_total(1, &total);
  dot_kernel<<<blocks_for(n), block_size>>>(n, device_x.data(), device_y.data(), device_total.data());
  device_total.copy_to(&total);
  return total;
}
