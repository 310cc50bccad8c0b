#include <kernels.h>

#include "device.h"

static __global__ void saxpy_kernel(int n, float a, const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

void saxpy(int n, float a, const float *x, float *y) {
  DeviceArray device_x(n, x), device_y(n, y);
  saxpy_kernel<<<blocks_for(n), block_size>>>(n, a, device_x.data(), device_y.data());
  device_y.copy_to(y);
}
