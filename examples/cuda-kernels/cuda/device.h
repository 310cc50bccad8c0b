// An array in the GPU's memory. Any error of CUDA's ends the program.
#pragma once

class DeviceArray {
 public:
  DeviceArray(int n, const float *from);
  DeviceArray(const DeviceArray &) = delete;
  DeviceArray &operator=(const DeviceArray &) = delete;
  ~DeviceArray();

  float *data() const { return data_; }

  // Waits for the kernels that were launched.
  void copy_to(float *to) const;

 private:
  float *data_ = nullptr;
  unsigned long bytes_;
};

constexpr int block_size = 256;

constexpr int blocks_for(int n) { return (n + block_size - 1) / block_size; }
