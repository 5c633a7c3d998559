# Defines strided_cpu. The sources in simd/ are compiled once for each instruction set.

find_package(Threads REQUIRED)
if(NOT XSIMD_INCLUDE_DIR)
  find_python_package(XSIMD_INCLUDE_DIR pythran)
endif()

file(GLOB cpu_sources CONFIGURE_DEPENDS *.cpp)
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cpp)
add_library(strided_cpu STATIC ${cpu_sources})
target_link_libraries(strided_cpu PUBLIC strided_plan Threads::Threads)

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
  target_link_libraries(strided_${name} PRIVATE strided_plan)
  target_include_directories(strided_${name} SYSTEM PRIVATE "${XSIMD_INCLUDE_DIR}")
  target_compile_definitions(strided_${name} PRIVATE STRIDED_ISA=${name})
  target_compile_options(strided_${name} PRIVATE ${${name}_flags}
    # Contraction would make a value's bits depend on which copy of a loop computed it.
    -ffp-contract=off -fno-math-errno -fno-trapping-math
    # GCC would otherwise put the interleaved instructions of a Bundle back in sequence.
    $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
  target_sources(strided_cpu PRIVATE $<TARGET_OBJECTS:strided_${name}>)
  string(TOUPPER ${name} macro)
  set_property(SOURCE instruction_sets.cpp APPEND PROPERTY COMPILE_DEFINITIONS STRIDED_HAS_${macro})
endforeach()
