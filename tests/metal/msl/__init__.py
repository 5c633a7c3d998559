"""A strict stand-in for Apple's Metal compiler, built on clang's C++ for OpenCL."""
