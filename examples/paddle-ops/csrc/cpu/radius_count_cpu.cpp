#include "radius_count_cpu.h"

void radius_count_cpu(Points x, Points y, float radius, std::int64_t* out) {
#pragma omp parallel for
  for (std::int64_t i = 0; i < x.count; ++i) {
    std::int64_t count = 0;
    for (std::int64_t j = 0; j < y.count; ++j) {
      count += squared_distance(x, i, y, j) <= radius * radius;
    }
    out[i] = count;
  }
}
