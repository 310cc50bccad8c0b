#include "timers.h"

#include <chrono>
#include <map>
#include <mutex>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

// For Python: how many GPUs there are to wait for, or -1 in a build without CUDA.
extern "C" __attribute__((visibility("default"))) int timers_gpu_count() {
#ifdef WITH_CUDA
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
#else
  return -1;
#endif
}

namespace timers {
namespace {

using Clock = std::chrono::steady_clock;

std::mutex mutex;
std::map<std::string, Clock::time_point> running;

// A kernel's launch returns before its work is done.
Clock::time_point Now() {
#ifdef WITH_CUDA
  static const bool has_gpu = timers_gpu_count() > 0;
  if (has_gpu) cudaDeviceSynchronize();
#endif
  return Clock::now();
}

}  // namespace

void Start(const std::string& name) {
  const auto now = Now();
  std::lock_guard<std::mutex> lock(mutex);
  running[name] = now;
}

double Stop(const std::string& name) {
  const auto now = Now();
  std::lock_guard<std::mutex> lock(mutex);
  const auto found = running.find(name);
  if (found == running.end()) return -1;
  const std::chrono::duration<double> elapsed = now - found->second;
  running.erase(found);
  return elapsed.count();
}

}  // namespace timers
