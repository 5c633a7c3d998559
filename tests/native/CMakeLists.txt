# Tests of the CPU back end and the disk cache. They need no MLX, and can be cross-compiled:
#   cmake -S tests/native -B build/native -DXSIMD_INCLUDE_DIR=<the folder that holds xsimd/>
cmake_minimum_required(VERSION 3.25)
project(strided_native_tests LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)  # GCC 12 misreads "text" + string
find_path(XSIMD_INCLUDE_DIR xsimd/xsimd.hpp REQUIRED)

include(../../cmake/core.cmake)
set_target_properties(strided_gpu PROPERTIES EXCLUDE_FROM_ALL ON)

file(GLOB tests CONFIGURE_DEPENDS *.cpp)
add_executable(native_tests ${tests} ../../src/gpu/disk_cache.cpp)
batch_sources(native_tests)
target_compile_options(native_tests PRIVATE -ffp-contract=off)
target_link_libraries(native_tests PRIVATE strided_cpu)
