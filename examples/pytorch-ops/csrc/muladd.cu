#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "muladd.h"

__global__ void muladd_kernel(int64_t count, const float *x, const float *y, float c, float *z) {
    const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count) z[i] = x[i] * y[i] + c;
}

static at::Tensor muladd(const at::Tensor &a, const at::Tensor &b, double c) {
    check_operands(a, b);
    const c10::cuda::CUDAGuard guard(a.device());
    const at::Tensor left = a.contiguous(), right = b.contiguous();
    at::Tensor result = left.new_empty(left.sizes());
    if (const int64_t count = result.numel()) {
        muladd_kernel<<<(count + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
            count, left.const_data_ptr<float>(), right.const_data_ptr<float>(), c, result.mutable_data_ptr<float>());
        C10_CUDA_KERNEL_LAUNCH_CHECK();
    }
    return result;
}

TORCH_LIBRARY_IMPL(pytorch_ops, CUDA, library) { library.impl("muladd", muladd); }
