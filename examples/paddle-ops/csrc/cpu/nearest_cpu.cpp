#include "nearest_cpu.h"

void nearest_cpu(Points x, Points y, std::int64_t* out) {
#pragma omp parallel for
  for (std::int64_t i = 0; i < x.count; ++i) {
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
}
