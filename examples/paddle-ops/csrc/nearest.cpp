// For each point of x, the index of the nearest point of y.
#include "cpu/nearest_cpu.h"
#include "tensors.h"
#ifdef PADDLE_WITH_CUDA
#include "cuda/nearest_cuda.h"
#endif

static std::vector<paddle::Tensor> nearest(const paddle::Tensor& x, const paddle::Tensor& y) {
  auto out = result_for(x, y);
  if (out.numel() == 0) return {out};
  if (x.is_cpu()) {
    nearest_cpu(points(x), points(y), out.data<std::int64_t>());
    return {out};
  }
#ifdef PADDLE_WITH_CUDA
  PD_CHECK(x.is_gpu(), "x must be on the processor or on a GPU");
  const auto status = nearest_cuda(points(x), points(y), out.data<std::int64_t>(), x.stream());
  PD_CHECK(status == cudaSuccess, cudaGetErrorString(status));
  return {out};
#else
  PD_THROW("this build is for the processor alone; build with FORCE_CUDA=1");
#endif
}

PD_BUILD_OP(nearest)
    .Inputs({"x", "y"})
    .Outputs({"out"})
    .SetKernelFn(PD_KERNEL(nearest));
