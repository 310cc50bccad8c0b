// Takes the length from the prebuilt library, and has the kernel divide by it.
#include <cblas.h>

#include <climits>

#include "op.h"

extern "C" void divide_kernel(const float* x, float divisor, float* out, std::int64_t size);

OP(normalize) {
  const std::int64_t size = CommonSize(count, ranks, shapes, types, "float32");
  if (count != 2 || size < 0 || size > INT_MAX) return 1;
  const auto* x = static_cast<float*>(data[0]);
  divide_kernel(x, scipy_cblas_snrm2(size, x, 1), static_cast<float*>(data[1]), size);
  return 0;
}
