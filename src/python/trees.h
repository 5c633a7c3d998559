// Arrays inside Python's lists, tuples and dicts.
#pragma once

#include <nanobind/nanobind.h>

#include <span>

#include "fuse/lru_cache.h"
#include "host/nodes.h"

namespace strided {

namespace nb = nanobind;

// Each container is entered once, so a tree may hold itself. Objects are dataclasses, and dicts
// such as modules.
nb::list arrays_in(nb::handle tree, bool into_objects);

// The rest read a tree as `mx.compile` does.

// A copy of the tree with a blank for each array, which is appended to `arrays`.
nb::object outline_of(nb::handle tree, Arrays& arrays);
// A copy of the outline with its blanks filled from the front of `arrays`, which is advanced.
nb::object filled(nb::handle outline, std::span<mx::array>& arrays);

// Appends the arrays, and the tree's form and constants. False if it holds anything else.
bool read_arguments(nb::handle tree, Arrays& arrays, CacheKey& key);

// Captured state may hold any object, and `mx.random.state` stands for this thread's key.
void read_state(nb::handle tree, Arrays& arrays);
void write_state(nb::handle tree, std::span<mx::array> arrays);

}  // namespace strided
