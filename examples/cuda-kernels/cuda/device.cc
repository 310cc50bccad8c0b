#include "device.h"

#include <cuda_runtime_api.h>
#include <kernels.h>

#include <cstdio>
#include <cstdlib>

static void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  bool is_absent = error == cudaErrorNoDevice || error == cudaErrorInsufficientDriver;
  std::fprintf(stderr, "%s: %s\n", is_absent ? "no usable GPU" : "CUDA failed", cudaGetErrorString(error));
  std::exit(is_absent ? no_device : 1);
}

extern "C" int device_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

DeviceArray::DeviceArray(int n, const float *from) : bytes_(n * sizeof(float)) {
  check(cudaMalloc(reinterpret_cast<void **>(&data_), bytes_));
  check(cudaMemcpy(data_, from, bytes_, cudaMemcpyHostToDevice));
}

DeviceArray::~DeviceArray() { cudaFree(data_); }

void DeviceArray::copy_to(float *to) const {
  check(cudaGetLastError());
  check(cudaMemcpy(to, data_, bytes_, cudaMemcpyDeviceToHost));
}
