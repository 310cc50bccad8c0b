#pragma once

#include <ATen/core/Tensor.h>

#include <sstream>

inline void check_operands(const at::Tensor &a, const at::Tensor &b) {
    TORCH_CHECK_TYPE(a.scalar_type() == at::kFloat && b.scalar_type() == at::kFloat, "muladd takes float32");
    TORCH_CHECK(a.device() == b.device(), "muladd takes tensors on one device");
    if (a.sizes() != b.sizes()) {
        std::ostringstream message;
        message << "the shapes " << a.sizes() << " and " << b.sizes() << " differ";
        throw std::invalid_argument(message.str());
    }
}
