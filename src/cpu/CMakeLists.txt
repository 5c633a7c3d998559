# Defines strided_cpu. The sources in simd/ are compiled once for each instruction set.

find_package(Threads REQUIRED)
if(NOT XSIMD_INCLUDE_DIR)
  find_python_package(XSIMD_INCLUDE_DIR pythran)
endif()

file(GLOB cpu_sources CONFIGURE_DEPENDS *.cpp)
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cpp)
add_library(strided_cpu STATIC ${cpu_sources})
target_link_libraries(strided_cpu PUBLIC strided_plan Threads::Threads)

function(add_instruction_set name)
  add_library(strided_${name} OBJECT ${simd_sources})
  target_link_libraries(strided_${name} PRIVATE strided_plan)
  target_include_directories(strided_${name} SYSTEM PRIVATE "${XSIMD_INCLUDE_DIR}")
  target_compile_definitions(strided_${name} PRIVATE STRIDED_ISA=${name})
  # GCC would otherwise put the interleaved instructions of a Bundle back in sequence.
  target_compile_options(strided_${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
  # Contraction would make a value's bits depend on which copy of a loop computed it.
  target_compile_options(strided_${name} PRIVATE
    -ffp-contract=off -fno-math-errno -fno-trapping-math ${ARGN})
  target_sources(strided_cpu PRIVATE $<TARGET_OBJECTS:strided_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # The linker keeps the first copy of an inline function, so the baseline's must come first.
  add_instruction_set(baseline)
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx512 -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c
                      -mprefer-vector-width=512
                      # GCC 12 warns about its own AVX-512 headers.
                      "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
else()
  add_instruction_set(neon)
endif()
