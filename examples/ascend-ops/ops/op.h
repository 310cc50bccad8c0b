// MindSpore calls an "aot" op with its inputs and then its output. A result other than 0 is an error.
#pragma once

#include <cstdint>
#include <cstring>

#define OP(name) \
  extern "C" int name(int count, void** data, int* ranks, std::int64_t** shapes, const char** types, void*, void*)

// How many elements each tensor has, or -1 unless all have this type and one size.
inline std::int64_t CommonSize(int count, int* ranks, std::int64_t** shapes, const char** types, const char* type) {
  std::int64_t common = -1;
  for (int tensor = 0; tensor < count; ++tensor) {
    std::int64_t size = 1;
    for (int axis = 0; axis < ranks[tensor]; ++axis) size *= shapes[tensor][axis];
    if (std::strcmp(types[tensor], type) != 0 || (tensor > 0 && size != common)) return -1;
    common = size;
  }
  return common;
}
