# A libFuzzer target for the planner, built by clang. tests/fuzz/run builds and runs it.
cmake_minimum_required(VERSION 3.25)
project(strided_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -gline-tables-only
                    -Wno-deprecated-declarations)  # libstdc++ 12 warns about its own stable_sort
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all
               -fsanitize-address-use-after-return=never)

# Only the baseline's microkernels: the others would triple the time to build.
find_path(XSIMD_INCLUDE_DIR xsimd/xsimd.hpp REQUIRED)
set(STRIDED_INSTRUCTION_SETS baseline CACHE STRING "")
include(../../cmake/core.cmake)

# Unoptimised, because building takes longer than the short run in CI.
foreach(folder IN ITEMS ir loop cpu gpu)
  target_compile_options(strided_${folder} PRIVATE ${sanitizers} -fsanitize=fuzzer-no-link
                                                   -fno-sanitize-coverage=trace-cmp,stack-depth)
endforeach()
foreach(name IN LISTS STRIDED_INSTRUCTION_SETS)
  target_compile_options(strided_${name} PRIVATE -fsanitize=address
                                                 -fsanitize-address-use-after-return=never)
endforeach()

# The replay visits every item, and its coverage would only mislead the search.
add_executable(fuzz_planner fuzz_planner.cpp random_region.cpp replay.cpp replay_tiles.cpp
                            run_on_cpu.cpp)
target_compile_options(fuzz_planner PRIVATE -O2)
target_link_libraries(fuzz_planner PRIVATE strided_cpu strided_gpu)
target_link_options(fuzz_planner PRIVATE ${sanitizers} -fsanitize=fuzzer)
