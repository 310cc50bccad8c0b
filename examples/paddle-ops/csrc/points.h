// What the cpu and cuda twins share. It has no header of Paddle's, so they compile quickly.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define ANY_DEVICE __host__ __device__
#else
#define ANY_DEVICE
#endif

// A contiguous matrix with a point in each row.
struct Points {
  const float* data;
  std::int64_t count, dimensions;
};

ANY_DEVICE inline float squared_distance(Points x, std::int64_t i, Points y, std::int64_t j) {
  float sum = 0;
  for (std::int64_t k = 0; k < x.dimensions; ++k) {
    const float difference = x.data[i * x.dimensions + k] - y.data[j * y.dimensions + k];
    sum += difference * difference;
  }
  return sum;
}
