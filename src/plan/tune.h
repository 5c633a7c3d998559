// Lets a benchmark try other values for a threshold without a rebuild.
#pragma once

#include <cstdlib>

inline int tune(const char* name, int fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::atoi(value) : fallback;
}
