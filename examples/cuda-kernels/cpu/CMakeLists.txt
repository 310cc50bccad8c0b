cmake_minimum_required(VERSION 3.24)
project(kernels CXX)

find_package(driver REQUIRED)

add_executable(kernels kernels.cc)
target_link_libraries(kernels PRIVATE driver)
install(TARGETS kernels)
