// The matrix product, by OpenBLAS.
#include <cblas.h>

#include "kernel.h"

KERNEL kernel_matmul(const double* a, const double* b, double* out, int m, int k, int n) {
  // BLAS rejects a row length of zero.
  if (k > 0 && n > 0) {
    scipy_cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1.0, a, k, b, n, 0.0, out, n);
  }
  return std::int64_t{m} * n;
}
