#include <stddef.h>

#include "runtime.h"

int runtime_matmul(const float* a, const float* b, float* out, int m, int k, int n) {
  for (ptrdiff_t row = 0; row < m; ++row) {
    for (ptrdiff_t column = 0; column < n; ++column) {
      float sum = 0;
      for (ptrdiff_t at = 0; at < k; ++at) sum += a[row * k + at] * b[at * n + column];
      out[row * n + column] = sum;
    }
  }
  return 0;
}
