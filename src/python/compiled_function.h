// What `compile` returns: it finds the trace for a call's signature, and replays it.
#pragma once

#include <nanobind/nanobind.h>

namespace strided {

void bind_compiled_function(nanobind::module_& m);

}  // namespace strided
