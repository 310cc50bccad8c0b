// For each point of x, the number of points of y within a radius.
#include "cpu/radius_count_cpu.h"
#include "tensors.h"
#ifdef PADDLE_WITH_CUDA
#include "cuda/radius_count_cuda.h"
#endif

static std::vector<paddle::Tensor> radius_count(const paddle::Tensor& x, const paddle::Tensor& y, float radius) {
  PD_CHECK(radius >= 0, "radius must not be negative");
  auto out = result_for(x, y);
  if (out.numel() == 0) return {out};
  if (x.is_cpu()) {
    radius_count_cpu(points(x), points(y), radius, out.data<std::int64_t>());
    return {out};
  }
#ifdef PADDLE_WITH_CUDA
  PD_CHECK(x.is_gpu(), "x must be on the processor or on a GPU");
  const auto status = radius_count_cuda(points(x), points(y), radius, out.data<std::int64_t>(), x.stream());
  PD_CHECK(status == cudaSuccess, cudaGetErrorString(status));
  return {out};
#else
  PD_THROW("this build is for the processor alone; build with FORCE_CUDA=1");
#endif
}

PD_BUILD_OP(radius_count)
    .Inputs({"x", "y"})
    .Attrs({"radius: float"})
    .Outputs({"out"})
    .SetKernelFn(PD_KERNEL(radius_count));
