# Writes generated/metal_text.h: each file of metal/ as a string, for the run-time compilers.
file(GLOB metal_files CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/../metal/*.h")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${metal_files})
set(metal_strings "")
foreach(metal_file IN LISTS metal_files)
  cmake_path(GET metal_file FILENAME metal_name)
  file(READ "${metal_file}" metal_text)
  string(APPEND metal_strings "{\"${metal_name}\", R\"msl(${metal_text})msl\"},\n")
endforeach()
file(CONFIGURE OUTPUT "${CMAKE_BINARY_DIR}/generated/metal_text.h" @ONLY CONTENT [[
#pragma once
#include <string_view>
namespace strided::gpu {
struct MetalFile { std::string_view name; const char* text; };
inline constexpr MetalFile kMetalFiles[] = {
@metal_strings@};
}
]])
