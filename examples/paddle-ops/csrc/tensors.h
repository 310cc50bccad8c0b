// From Paddle's tensors to what the twins take.
#pragma once

// The part of paddle/extension.h that an op needs. The rest, pybind11 and the compiler passes, is slow to compile.
#include <paddle/phi/api/all.h>

#include "points.h"

inline Points points(const paddle::Tensor& tensor) {
  return {tensor.numel() ? tensor.data<float>() : nullptr, tensor.shape()[0], tensor.shape()[1]};
}

// Checks both arguments, and gives a tensor with room for a number for each point of x.
inline paddle::Tensor result_for(const paddle::Tensor& x, const paddle::Tensor& y) {
  for (const auto& tensor : {x, y}) {
    PD_CHECK(tensor.shape().size() == 2 && tensor.dtype() == paddle::DataType::FLOAT32,
             "x and y must be float32 matrices");
  }
  PD_CHECK(x.shape()[1] == y.shape()[1], "x and y must have the same number of columns");
  PD_CHECK(x.place() == y.place(), "x and y must be on the same device");
  return paddle::empty({x.shape()[0]}, paddle::DataType::INT64, x.place());
}
