// Two ops that pass a tensor on, and so put a timer's start and stop in order with the work between them.
#include <timers.h>

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tf = tensorflow;

namespace {

absl::Status Shapes(tf::shape_inference::InferenceContext* context) {
  context->set_output(0, context->input(0));
  if (context->num_outputs() > 1) context->set_output(1, context->Scalar());
  return absl::OkStatus();
}

class TimerOp : public tf::OpKernel {
 public:
  explicit TimerOp(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("timer", &timer_));
  }

 protected:
  std::string timer_;
};

struct StartOp : TimerOp {
  using TimerOp::TimerOp;

  void Compute(tf::OpKernelContext* context) override {
    timers::Start(timer_);
    context->set_output(0, context->input(0));
  }
};

struct StopOp : TimerOp {
  using TimerOp::TimerOp;

  void Compute(tf::OpKernelContext* context) override {
    const double seconds = timers::Stop(timer_);
    OP_REQUIRES(context, seconds >= 0, absl::FailedPreconditionError("the timer " + timer_ + " is not running"));
    context->set_output(0, context->input(0));
    context->set_output(1, tf::Tensor(seconds));
  }
};

}  // namespace

REGISTER_OP("StartTimer")
    .Input("x: T")
    .Output("y: T")
    .Attr("T: type")
    .Attr("timer: string")
    .SetIsStateful()
    .SetShapeFn(Shapes);

REGISTER_OP("StopTimer")
    .Input("x: T")
    .Output("y: T")
    .Output("seconds: double")
    .Attr("T: type")
    .Attr("timer: string")
    .SetIsStateful()
    .SetShapeFn(Shapes);

REGISTER_KERNEL_BUILDER(Name("StartTimer").Device(tf::DEVICE_CPU), StartOp);
REGISTER_KERNEL_BUILDER(Name("StopTimer").Device(tf::DEVICE_CPU), StopOp);
