"""Writes a CMake project of template-heavy CUDA files into the folder that is its argument."""

import sys
from pathlib import Path

FILES = 24

HEADER = """\
#pragma once
#include <cuda_fp16.h>

// A tile of a matrix product that stays in registers, as in a fused attention kernel.
template <typename T, int Rows, int Columns, int Depth, bool IsMasked, int Variant>
__global__ void tile(const T *a, const T *b, float *out, int size, float scale) {
  float sum[Rows][Columns] = {};
  for (int start = 0; start < size; start += Depth) {
#pragma unroll
    for (int k = 0; k < Depth; k++) {
#pragma unroll
      for (int i = 0; i < Rows; i++) {
#pragma unroll
        for (int j = 0; j < Columns; j++)
          if (!IsMasked || j <= i + start)
            sum[i][j] += float(a[(threadIdx.x + i) * size + start + k]) * float(b[(start + k) * size + j]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < Rows; i++) {
#pragma unroll
    for (int j = 0; j < Columns; j++) out[(threadIdx.x + i) * size + j] = __expf(sum[i][j] * scale) + Variant;
  }
}

template <typename T, int Variant, int... Sides>
void launch(const T *a, const T *b, float *out, int size, bool is_masked) {
  (((is_masked ? tile<T, Sides, Sides, 8, true, Variant> : tile<T, Sides, Sides, 8, false, Variant>)
    <<<1, 128>>>(a, b, out, size, 0.5f)), ...);
}
"""

CMAKE = """\
cmake_minimum_required(VERSION 3.24)
project(kernels CUDA)
file(GLOB sources *.cu)
add_library(kernels SHARED ${sources})
target_compile_features(kernels PRIVATE cuda_std_17)
install(TARGETS kernels)
"""


def source(number: int, variant: int) -> str:
    """Each variant has other device code."""
    kind = ("float", "__half")[number % 2]
    head = f"void run_{number}(const {kind} *a, const {kind} *b, float *out, int size, bool is_masked)"
    call = f"launch<{kind}, {variant}, 4, 6, 8, 10>(a, b, out, size, is_masked);"
    return f'#include "tile.cuh"\n{head} {{ {call} }}\n'


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files = {f"kernel_{number}.cu": source(number, number) for number in range(FILES)}
    for name, text in {"tile.cuh": HEADER, "CMakeLists.txt": CMAKE, **files}.items():
        (folder / name).write_text(text)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
