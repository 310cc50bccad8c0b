cmake_minimum_required(VERSION 3.18)
project(kernels LANGUAGES CXX)

find_path(OPENBLAS_INCLUDE openblas_config.h REQUIRED)
find_library(OPENBLAS_LIBRARY scipy_openblas REQUIRED)
find_path(BLOSC_INCLUDE blosc.h REQUIRED)
find_library(BLOSC_LIBRARY blosc REQUIRED)

add_library(kernels SHARED compress.cc matmul.cc row_norms.cc)
target_compile_features(kernels PRIVATE cxx_std_17)
target_include_directories(kernels SYSTEM PRIVATE ${OPENBLAS_INCLUDE} ${BLOSC_INCLUDE})
target_link_libraries(kernels PRIVATE ${OPENBLAS_LIBRARY} ${BLOSC_LIBRARY})
install(TARGETS kernels LIBRARY DESTINATION lib)
