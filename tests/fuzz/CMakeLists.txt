# A libFuzzer target for the planner, built by clang. tests/fuzz/run builds and runs it.
cmake_minimum_required(VERSION 3.25)
project(strided_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -gline-tables-only
                    -Wno-deprecated-declarations)  # libstdc++ 12 warns about its own stable_sort
set(src "${CMAKE_CURRENT_SOURCE_DIR}/../../src")
include_directories("${src}")
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all
               -fsanitize-address-use-after-return=never)

# Unoptimised, because building takes longer than the short run in CI.
file(GLOB planner CONFIGURE_DEPENDS "${src}/program/*.cpp" "${src}/plan/*.cpp")
add_library(planner OBJECT ${planner})
target_compile_options(planner PRIVATE ${sanitizers} -fsanitize=fuzzer-no-link
                                       -fno-sanitize-coverage=trace-cmp,stack-depth)
target_precompile_headers(planner PRIVATE <algorithm> <numeric> <optional> <span> <string> <vector>)

# The CPU back end, with only the baseline's leaves: the others would triple the time to build.
find_path(XSIMD_INCLUDE_DIR xsimd/xsimd.hpp REQUIRED)
file(GLOB cpu CONFIGURE_DEPENDS "${src}/cpu/*.cpp")
list(FILTER cpu EXCLUDE REGEX instruction_sets)
file(GLOB leaves CONFIGURE_DEPENDS "${src}/cpu/simd/*.cpp")
target_sources(planner PRIVATE ${cpu})
add_library(leaves OBJECT ${leaves})
target_include_directories(leaves SYSTEM PRIVATE "${XSIMD_INCLUDE_DIR}")
target_compile_definitions(leaves PRIVATE STRIDED_ISA=baseline)
target_compile_options(leaves PRIVATE -fsanitize=address -fsanitize-address-use-after-return=never)

# The replay visits every item, and its coverage would only mislead the search.
add_executable(fuzz_planner fuzz_planner.cpp random_region.cpp replay.cpp replay_tiles.cpp
                            run_on_cpu.cpp)
target_compile_options(fuzz_planner PRIVATE -O2)
target_link_libraries(fuzz_planner PRIVATE planner leaves)
target_link_options(fuzz_planner PRIVATE ${sanitizers} -fsanitize=fuzzer)
