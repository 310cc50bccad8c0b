#include <mkl_cblas.h>
#include <mkl_service.h>

#include "runtime.h"

int runtime_matmul(const float* a, const float* b, float* out, int m, int k, int n) {
  /* The wheel holds no other threading layer. */
  mkl_set_threading_layer(MKL_THREADING_SEQUENTIAL);
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, 0, out, n);
  return 0;
}
