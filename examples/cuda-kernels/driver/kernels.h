// What each variant implements. The arrays are in the host's memory.
#pragma once

// The exit status of a program that finds no device to run on.
constexpr int no_device = 77;

// y[i] = a * x[i] + y[i]
extern "C" void saxpy(int n, float a, const float *x, float *y);

// The sum of x[i] * y[i].
extern "C" float dot(int n, const float *x, const float *y);
