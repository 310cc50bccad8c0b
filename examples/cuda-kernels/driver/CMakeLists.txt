cmake_minimum_required(VERSION 3.24)
project(driver CXX)

add_library(driver OBJECT main.cc)
target_include_directories(driver INTERFACE $<INSTALL_INTERFACE:include>)
# So that the programs run on a machine that lacks this compiler's libraries.
target_link_options(driver INTERFACE -static-libstdc++ -static-libgcc)

install(TARGETS driver EXPORT driver-config OBJECTS DESTINATION lib)
install(EXPORT driver-config DESTINATION lib/cmake/driver)
install(FILES kernels.h DESTINATION include)
