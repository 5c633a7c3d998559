# Defines strided_device: the real Metal launcher, on an emulated device. For x86-64 Linux.
set(emulator "${CMAKE_CURRENT_LIST_DIR}/emulator")
find_python_package(emulator_mlx mlx)

# Built by the clang that builds the kernels, because they share its sanitizers' runtime.
find_program(EMULATOR_CLANG clang++-22 REQUIRED)
set(runner "${CMAKE_BINARY_DIR}/emulator_runner")
set(runner_sources "${emulator}/runner.cpp" "${emulator}/threadgroup.cpp")
add_custom_command(
  OUTPUT "${runner}"
  COMMAND "${EMULATOR_CLANG}" -std=c++20 -O2 -Wall -Wextra -Werror -rdynamic
          -fsanitize=address,undefined -fno-sanitize-recover=all ${runner_sources} -o "${runner}"
  DEPENDS ${runner_sources} "${emulator}/protocol.h" "${emulator}/threadgroup.h")
add_custom_target(emulator_runner_program DEPENDS "${runner}")

add_library(emulated_metal OBJECT "${emulator}/device.cpp")
add_dependencies(emulated_metal emulator_runner_program)
target_include_directories(emulated_metal PUBLIC "${emulator}/include" "${PROJECT_SOURCE_DIR}/src")
target_include_directories(emulated_metal SYSTEM PUBLIC "${emulator_mlx}/include")
target_link_libraries(emulated_metal PUBLIC "${emulator_mlx}/lib/libmlx.so")
target_compile_definitions(
  emulated_metal
  PRIVATE EMULATOR_RUNNER="${runner}" EMULATOR_PYTHON="${Python_EXECUTABLE}"
          EMULATOR_TOOLS="${CMAKE_CURRENT_LIST_DIR}" EMULATOR_CACHE="${CMAKE_BINARY_DIR}/kernels")

# Shared, so that a test can put a faulty launcher in its place through LD_LIBRARY_PATH.
function(add_launcher target source folder)
  add_library(${target} SHARED ${ARGN} "${source}")
  target_link_libraries(${target} PRIVATE emulated_metal)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME strided_device CXX_VISIBILITY_PRESET default
                                             LIBRARY_OUTPUT_DIRECTORY "${folder}")
endfunction()

add_launcher(strided_device "${PROJECT_SOURCE_DIR}/src/host/metal_device.cpp" "${CMAKE_BINARY_DIR}")

# test_mutants.py writes this source.
set(mutant "${CMAKE_BINARY_DIR}/mutant")
file(WRITE "${mutant}/metal_device.cpp" "")
add_launcher(mutant_device "${mutant}/metal_device.cpp" "${mutant}" EXCLUDE_FROM_ALL)
