// Lossless compression of numbers, by Blosc.
#include <blosc.h>

#include <cstddef>

#include "kernel.h"

namespace {
constexpr int kLevel = 5;
constexpr int kThreads = 1;
constexpr std::size_t kAutomaticBlocks = 0;
static_assert(BLOSC_MAX_OVERHEAD == 16, "compress.yaml sizes the output");
}  // namespace

KERNEL kernel_compress(const double* values, std::uint8_t* out, int n) {
  const std::size_t bytes = n * sizeof(double);
  const int written = blosc_compress_ctx(kLevel, BLOSC_SHUFFLE, sizeof(double), bytes, values, out,
                                         bytes + BLOSC_MAX_OVERHEAD, BLOSC_LZ4_COMPNAME, kAutomaticBlocks, kThreads);
  return written > 0 ? written : kFailed;
}

KERNEL kernel_decompress(const std::uint8_t* packed, double* out, int length, int n) {
  std::size_t bytes = 0;
  if (blosc_cbuffer_validate(packed, length, &bytes) != 0 || bytes != n * sizeof(double)) {
    return kFailed;
  }
  return blosc_decompress_ctx(packed, out, bytes, kThreads) < 0 ? kFailed : n;
}
