cmake_minimum_required(VERSION 3.18)
project(kernels LANGUAGES CXX)

find_program(CCEC ccec REQUIRED)
find_library(BLAS scipy_openblas PATHS ${PREBUILT}/lib NO_DEFAULT_PATH REQUIRED)

add_library(kernels SHARED)
foreach(op IN LISTS OP_DIRS)
  file(GLOB host_code ${op}/*.cc)
  target_sources(kernels PRIVATE ${host_code})
  file(GLOB device_code ${op}/*.cce)
  foreach(file IN LISTS device_code)
    get_filename_component(name ${file} NAME_WE)
    add_custom_command(
      OUTPUT ${op}-${name}.o
      COMMAND ${CCEC} --soc=${SOC_VERSION} $<IF:$<CONFIG:Debug>,-g,-O2> -c ${file} -o ${op}-${name}.o
      DEPENDS ${file}
      VERBATIM)
    target_sources(kernels PRIVATE ${op}-${name}.o)
  endforeach()
endforeach()

target_compile_features(kernels PRIVATE cxx_std_17)
target_include_directories(kernels PRIVATE .)
target_include_directories(kernels SYSTEM PRIVATE ${MINDSPORE_HEADERS} ${PREBUILT}/include)
target_link_libraries(kernels PRIVATE ${BLAS})
install(TARGETS kernels LIBRARY DESTINATION lib)
