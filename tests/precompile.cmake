# For CMAKE_PROJECT_INCLUDE. Parsing the standard headers is much of the time of a test's build.
function(precompile_standard_headers)
  foreach(target IN ITEMS strided_ir strided_loop strided_cpu strided_gpu strided_host
                          strided_fuse native_tests)
    if(TARGET ${target})
      target_precompile_headers(${target} PRIVATE <algorithm> <array> <functional> <memory> <numeric>
                                <optional> <span> <sstream> <string> <unordered_map> <vector>)
    endif()
  endforeach()
endfunction()
cmake_language(DEFER CALL precompile_standard_headers)
