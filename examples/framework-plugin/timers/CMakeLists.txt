cmake_minimum_required(VERSION 3.18)
project(timers LANGUAGES CXX)

option(WITH_CUDA "Wait for the GPU before reading the clock" OFF)

add_library(timers STATIC timers.cc)
set_target_properties(timers PROPERTIES POSITION_INDEPENDENT_CODE ON)
if(WITH_CUDA)
  target_compile_definitions(timers PRIVATE WITH_CUDA)
  target_include_directories(timers SYSTEM PRIVATE $ENV{CUDA_HOME}/include)
endif()

install(TARGETS timers)
install(FILES timers.h DESTINATION include)
