#include <oneapi/dnnl/dnnl.h>

#include "runtime.h"

int runtime_matmul(const float* a, const float* b, float* out, int m, int k, int n) {
  return dnnl_sgemm('N', 'N', m, n, k, 1, a, k, b, n, 0, out, n);
}
