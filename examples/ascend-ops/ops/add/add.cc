// Widens half-precision numbers with MindSpore's own type, and has the kernel add them.
#include <vector>

#include "base/float16.h"
#include "op.h"

extern "C" void add_kernel(float* sums, const float* terms, std::int64_t size);

OP(add) {
  const std::int64_t size = CommonSize(count, ranks, shapes, types, "float16");
  if (count != 3 || size < 0) return 1;
  const auto *x = static_cast<float16*>(data[0]), *y = static_cast<float16*>(data[1]);
  std::vector<float> sums(x, x + size), terms(y, y + size);
  add_kernel(sums.data(), terms.data(), size);
  for (std::int64_t i = 0; i < size; ++i) static_cast<float16*>(data[2])[i] = float16(sums[i]);
  return 0;
}
