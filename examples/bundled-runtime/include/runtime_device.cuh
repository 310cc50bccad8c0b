// For kernels that are compiled at run time, which is why the wheel ships it.
#pragma once

__device__ inline float runtime_relu(float x) { return fmaxf(x, 0.0f); }
