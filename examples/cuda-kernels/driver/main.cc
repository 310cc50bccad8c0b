// Runs each kernel, prints its result, and compares that with a closed formula.

#include <cstdio>

#include "kernels.h"

static bool check(const char *kernel, double found, double expected) {
  std::printf("%s %.0f\n", kernel, found);
  if (found != expected) std::fprintf(stderr, "%s should give %.0f\n", kernel, expected);
  return found == expected;
}

int main() {
  // No multiple of a block's size. Every sum is a whole number below 2^24, so exact in any order.
  constexpr int n = 1000;
  float x[n], y[n], threes[n];
  for (int i = 0; i < n; i++) {
    x[i] = i;
    y[i] = 1;
    threes[i] = 3;
  }

  saxpy(n, 2, x, y);
  double total = 0;
  for (float value : y) total += value;

  bool is_right = check("saxpy", total, n * n);
  is_right &= check("dot", dot(n, x, threes), 3 * n * (n - 1) / 2);
  return is_right ? 0 : 1;
}
