cmake_minimum_required(VERSION 3.24)
project(kernels CXX CUDA)

find_package(driver REQUIRED)
find_package(CUDAToolkit REQUIRED)

add_executable(kernels saxpy.cu dot.cu device.cc)
target_link_libraries(kernels PRIVATE driver CUDA::cudart_static)
install(TARGETS kernels)
