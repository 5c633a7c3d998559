# For CMAKE_PROJECT_INCLUDE. Parsing the standard headers is much of the time of a test's build.
function(precompile_standard_headers)
  foreach(target IN ITEMS strided_plan strided_cpu native_tests _ext)
    if(TARGET ${target})
      target_precompile_headers(${target} PRIVATE <algorithm> <array> <functional> <memory> <numeric>
                                <optional> <span> <sstream> <string> <unordered_map> <vector>)
    endif()
  endforeach()
endfunction()
cmake_language(DEFER CALL precompile_standard_headers)
