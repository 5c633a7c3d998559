cmake_minimum_required(VERSION 3.25)
project(mlx_strided LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# Sets `variable` to the folder of an installed Python package, without importing it.
function(find_python_package variable name)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(list(u.find_spec('${name}').submodule_search_locations)[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${folder}" PARENT_SCOPE)
endfunction()

file(GLOB plan_sources CONFIGURE_DEPENDS src/program/*.cpp src/plan/*.cpp)
add_library(strided_plan STATIC ${plan_sources})
target_include_directories(strided_plan PUBLIC src)

add_subdirectory(src/cpu)
