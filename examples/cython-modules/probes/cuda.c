/* The library that loads must be of the headers' major version. From CUDA 12 on, asking needs no GPU. */
#include <cuda_runtime.h>

int main(void) {
    int version = 0;
    return cudaRuntimeGetVersion(&version) != cudaSuccess || version / 1000 != CUDART_VERSION / 1000;
}
