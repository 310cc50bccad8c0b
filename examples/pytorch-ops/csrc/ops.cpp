#include <Python.h>
#include <torch/library.h>

#include "muladd.h"

static at::Tensor muladd(const at::Tensor &a, const at::Tensor &b, double c) {
    check_operands(a, b);
    const at::Tensor left = a.contiguous(), right = b.contiguous();
    at::Tensor result = left.new_empty(left.sizes());
    const float *x = left.const_data_ptr<float>(), *y = right.const_data_ptr<float>();
    float *z = result.mutable_data_ptr<float>();
    for (int64_t i = 0, count = result.numel(); i < count; ++i) z[i] = x[i] * y[i] + static_cast<float>(c);
    return result;
}

TORCH_LIBRARY(pytorch_ops, library) { library.def("muladd(Tensor a, Tensor b, float c) -> Tensor"); }
TORCH_LIBRARY_IMPL(pytorch_ops, CPU, library) { library.impl("muladd", muladd); }

// Importing the module is what loads the library.
PyMODINIT_FUNC PyInit__C() {
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C"};
    return PyModule_Create(&module);
}
