cmake_minimum_required(VERSION 3.25)
set(CMAKE_OSX_DEPLOYMENT_TARGET 14.0 CACHE STRING "The oldest macOS that MLX supports")
project(mlx_strided LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers
                    # GCC 12 reports overlaps that cannot happen in std::string concatenation.
                    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import sysconfig; print(sysconfig.get_config_var('Py_GIL_DISABLED') or 0)"
  OUTPUT_VARIABLE free_threaded OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
if(free_threaded)
  message(FATAL_ERROR "[mlx_strided] Python must have the GIL, got a free-threaded build. "
                      "MLX's graph is rewritten in place, and only the GIL keeps other threads out.")
endif()

# Sets `variable` to the folder of an installed Python package, without importing it.
function(find_python_package variable name)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(list(u.find_spec('${name}').submodule_search_locations)[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${folder}" PARENT_SCOPE)
endfunction()

if(NOT XSIMD_INCLUDE_DIR)
  find_python_package(XSIMD_INCLUDE_DIR pythran)
endif()
include(cmake/core.cmake)

# MLX's own CMake files name frameworks inside Xcode.app, which a Mac with only the command-line
# tools lacks. Its wheels are release builds, and NDEBUG changes the layout of its classes.
find_python_package(mlx_folder mlx)
add_library(mlx INTERFACE)
target_include_directories(mlx SYSTEM INTERFACE "${mlx_folder}/include")
target_link_libraries(mlx INTERFACE "${mlx_folder}/lib/libmlx${CMAKE_SHARED_LIBRARY_SUFFIX}")
target_compile_definitions(mlx INTERFACE NDEBUG)

if(APPLE)
  set(STRIDED_GPU_DEVICE metal CACHE STRING "metal, cuda or emulator")
  set(module_folder "@loader_path")
else()
  set(STRIDED_GPU_DEVICE cuda CACHE STRING "metal, cuda or emulator")
  set(module_folder "$ORIGIN")
endif()
if(STRIDED_GPU_DEVICE STREQUAL "emulator")
  include(tests/metal/emulator.cmake)
else()
  add_library(strided_device STATIC src/host/${STRIDED_GPU_DEVICE}_device.cpp)
  target_include_directories(strided_device PRIVATE src)
  target_include_directories(strided_device SYSTEM PRIVATE "${mlx_folder}/include/metal_cpp")
  target_link_libraries(strided_device PRIVATE mlx ${CMAKE_DL_LIBS} $<$<BOOL:${APPLE}>:objc>)
endif()

file(GLOB host_sources CONFIGURE_DEPENDS src/host/*.cpp)
list(FILTER host_sources EXCLUDE REGEX _device)
add_library(strided_host STATIC ${host_sources})
batch_sources(strided_host)
target_link_libraries(strided_host PUBLIC strided_cpu strided_gpu strided_device mlx)
if(STRIDED_GPU_DEVICE STREQUAL "emulator")
  set_property(SOURCE src/host/streams.cpp PROPERTY COMPILE_DEFINITIONS STRIDED_EMULATES_GPU)
endif()
add_folder(runtime strided_host)
add_folder(fuse strided_runtime)
add_folder(matmul strided_fuse)

find_python_package(nanobind_folder nanobind)
find_package(nanobind CONFIG REQUIRED PATHS "${nanobind_folder}/cmake" NO_DEFAULT_PATH)
file(GLOB python_sources CONFIGURE_DEPENDS src/python/*.cpp)
nanobind_add_module(_ext NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN mlx ${python_sources})
batch_sources(_ext)
target_link_libraries(_ext PRIVATE strided_matmul)
target_compile_definitions(_ext PRIVATE STRIDED_GPU_DEVICE="${STRIDED_GPU_DEVICE}")
set_target_properties(_ext PROPERTIES INSTALL_RPATH "${module_folder}/../mlx/lib")
install(TARGETS _ext LIBRARY DESTINATION mlx_strided)
