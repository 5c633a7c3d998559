# Builds for arm64 macOS on Linux, against the stand-in SDK that test_macos.py lays out.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_VERSION 23)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_CXX_COMPILER clang++-22)
set(CMAKE_CXX_COMPILER_TARGET arm64-apple-macos14)
set(CMAKE_INSTALL_NAME_TOOL llvm-install-name-tool-22 CACHE FILEPATH "")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)

set(stand_ins "${CMAKE_CURRENT_LIST_DIR}/include")
set(CMAKE_CXX_FLAGS_INIT "-isystem ${stand_ins} -include __config_site")
# The SDK's libc++ is empty. The test reads back which symbols were left to look up.
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-fuse-ld=lld -Wl,-undefined,dynamic_lookup")
