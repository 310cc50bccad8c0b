// The Euclidean length of each row, by OpenBLAS.
#include <cblas.h>

#include "kernel.h"

KERNEL kernel_row_norms(const double* a, double* out, int m, int n) {
  for (std::int64_t row = 0; row < m; ++row) {
    out[row] = scipy_cblas_dnrm2(n, a + row * n, 1);
  }
  return m;
}
