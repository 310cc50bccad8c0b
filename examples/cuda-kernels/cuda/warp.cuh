#pragma once

constexpr int warp_size = 32;

// Gives a warp's first thread the sum of all its threads' values. Every thread of the warp must call it.
__device__ inline float warp_sum(float value) {
  for (int offset = warp_size / 2; offset > 0; offset /= 2) value += __shfl_down_sync(0xffffffff, value, offset);
  return value;
}
