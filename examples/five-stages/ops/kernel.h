// The calling convention that the generated bindings rely on.
//
// A kernel takes its spec's inputs, then its output, then each named size in the order in which the
// spec first mentions it. Arrays are contiguous and row-major, and the output starts as zeros.
// It returns how many elements it wrote, or kFailed.
#pragma once

#include <cstdint>

#define KERNEL extern "C" std::int64_t

constexpr std::int64_t kFailed = -1;
