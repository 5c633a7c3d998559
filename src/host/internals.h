// The private members of MLX's classes that lowering reads. They tie a build to one MLX version.
#pragma once

#include <bit>
#include <memory>
#include <vector>

#include "mlx/primitives.h"

namespace strided {

namespace mx = mlx::core;

// Each Python object, input slot, sibling and C++ copy counts once.
long use_count(const mx::array& array);
// While this is held, no other array can get the same id.
std::weak_ptr<void> weak_reference(const mx::array& array);
// The flag alone. array::is_tracer is true of every array during a backward pass.
bool is_marked_as_tracer(const mx::array& array);

const std::vector<mx::array>& inputs_of(const mx::Compiled& compiled);
const std::vector<mx::array>& outputs_of(const mx::Compiled& compiled);
const std::vector<mx::array>& tape_of(const mx::Compiled& compiled);
bool allows_column_major(const mx::Contiguous& contiguous);

// A node spans several cache lines, and a large graph is not in the cache. GCC drops a call
// of a function that only prefetches, unless it is inlined first.
[[gnu::always_inline]] inline void prefetch_node(std::uintptr_t id) {
  constexpr int kNodeBytes = 384;
  for (int offset = -16; offset < kNodeBytes; offset += 64) {
    __builtin_prefetch(std::bit_cast<const char*>(id) + offset);
  }
}

// An explicit instantiation may name private members. These friends are defined here so that
// use_count, which runs for every node, is inlined.
template <auto kDescriptor, auto kInputs, auto kOutputs, auto kTape, auto kColumnMajor>
struct Internals {
  friend long use_count(const mx::array& array) { return (array.*kDescriptor).use_count(); }
  friend std::weak_ptr<void> weak_reference(const mx::array& array) { return array.*kDescriptor; }
  friend bool is_marked_as_tracer(const mx::array& a) { return (a.*kDescriptor)->is_tracer; }
  friend const std::vector<mx::array>& inputs_of(const mx::Compiled& c) { return c.*kInputs; }
  friend const std::vector<mx::array>& outputs_of(const mx::Compiled& c) { return c.*kOutputs; }
  friend const std::vector<mx::array>& tape_of(const mx::Compiled& c) { return c.*kTape; }
  friend bool allows_column_major(const mx::Contiguous& c) { return c.*kColumnMajor; }
};
template struct Internals<&mx::array::array_desc_, &mx::Compiled::inputs_, &mx::Compiled::outputs_,
                          &mx::Compiled::tape_, &mx::Contiguous::allow_col_major_>;

}  // namespace strided
