cmake_minimum_required(VERSION 3.24)
project(kernels CXX CUDA)

find_package(driver REQUIRED)
find_package(CUDAToolkit REQUIRED)

add_library(objects OBJECT saxpy.cu dot.cu device.cc)
target_link_libraries(objects PRIVATE driver CUDA::toolkit)
set_target_properties(objects PROPERTIES POSITION_INDEPENDENT_CODE ON)

add_executable(kernels $<TARGET_OBJECTS:objects>)
target_link_libraries(kernels PRIVATE driver CUDA::cudart_static)

# For Python. It takes the shared runtime, which the wheel then bundles.
add_library(library SHARED $<TARGET_OBJECTS:objects>)
target_link_libraries(library PRIVATE CUDA::cudart)
set_target_properties(library PROPERTIES OUTPUT_NAME kernels CUDA_RUNTIME_LIBRARY None)

install(TARGETS kernels library)
