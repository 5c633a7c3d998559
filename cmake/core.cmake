# The folders of src/ that know nothing of MLX: strided_ir, strided_loop, strided_cpu and
# strided_gpu. MLX's headers are not on their path. The native tests and the fuzzer use them too.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)

# Most of a file's compile time is its headers, so files are compiled a dozen at a time. The private
# names of a folder's files must therefore differ.
function(batch_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
endfunction()

# Defines strided_<folder>. The other arguments are the targets that it may use.
function(add_folder folder)
  set(path "${root}/src/${folder}")
  file(GLOB sources CONFIGURE_DEPENDS "${path}/*.cpp" "${path}/plan/*.cpp" "${path}/run/*.cpp")
  add_library(strided_${folder} STATIC ${sources})
  batch_sources(strided_${folder})
  target_include_directories(strided_${folder} PUBLIC "${root}/src")
  target_link_libraries(strided_${folder} PUBLIC ${ARGN})
endfunction()

find_package(Threads REQUIRED)
add_folder(ir)
add_folder(loop strided_ir)
add_folder(cpu strided_loop Threads::Threads)
add_folder(gpu strided_loop)

include("${root}/cmake/embed_metal.cmake")
target_include_directories(strided_gpu PUBLIC "${root}" PRIVATE "${CMAKE_BINARY_DIR}/generated")

# src/cpu/simd is compiled once for each instruction set.
file(GLOB simd_sources CONFIGURE_DEPENDS "${root}/src/cpu/simd/*.cpp")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # The linker keeps the first copy of an inline function, so the baseline's must come first.
  set(STRIDED_INSTRUCTION_SETS baseline avx2 avx512 CACHE STRING "Fewer build sooner")
else()
  set(STRIDED_INSTRUCTION_SETS neon)
endif()
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl
    -mprefer-vector-width=512
    # GCC 12 warns about its own AVX-512 headers.
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")

foreach(name IN LISTS STRIDED_INSTRUCTION_SETS)
  add_library(strided_${name} OBJECT ${simd_sources})
  target_link_libraries(strided_${name} PRIVATE strided_loop)
  target_include_directories(strided_${name} SYSTEM PRIVATE "${XSIMD_INCLUDE_DIR}")
  target_compile_definitions(strided_${name} PRIVATE STRIDED_ISA=${name})
  target_compile_options(strided_${name} PRIVATE ${${name}_flags}
    # Contraction would make a value's bits depend on which copy of a loop computed it.
    -ffp-contract=off -fno-math-errno -fno-trapping-math
    # GCC would otherwise put the interleaved instructions of a Bundle back in sequence.
    $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
  target_sources(strided_cpu PRIVATE $<TARGET_OBJECTS:strided_${name}>)
  string(TOUPPER ${name} macro)
  set_property(SOURCE "${root}/src/cpu/machine.cpp" APPEND PROPERTY COMPILE_DEFINITIONS STRIDED_HAS_${macro})
endforeach()
