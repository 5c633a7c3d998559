#pragma once
#include <cstdlib>
inline long knob(const char* name, long usual) {
  const char* v = std::getenv(name);
  return v ? std::atol(v) : usual;
}
