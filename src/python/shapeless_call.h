// An op of the Python package, called in a shapeless trace.
#pragma once

#include <nanobind/nanobind.h>

#include "host/nodes.h"

namespace strided {

// A node that calls `op` again for each new shape of the arrays among its arguments. They are given
// as for PyObject_Vectorcall.
mx::array call_for_any_shape(PyObject* op, PyObject* const* args, Py_ssize_t count,
                             PyObject* keywords);

}  // namespace strided
