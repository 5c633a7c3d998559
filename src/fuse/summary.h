// What cutting a graph into regions needs to know of a node, so that MLX's is read only once.
#pragma once

#include <cstddef>
#include <cstdint>

#include "host/meaning.h"

namespace strided {

struct Summary {
  enum Form : uint8_t {
    Opaque,    // our kernels cannot stand in for it
    Stock,     // one of MLX's primitives
    Compiled,  // a call of an mx.compile'd function, which counts as one Map
    Lowered,   // a Strided node, which counts as its root
  };
  // Of an opaque node that can be spelt out in plain ops.
  enum Opening : uint8_t { Closed, FastOp, LongScan };
  Form form = Opaque;
  Opening opening = Closed;
  Meaning meaning{};
  bool unsafe_in_mlx = false;  // it can be inaccurate there, or end the process
  bool on_gpu = false;
  int stream = -1;
  size_t bytes = 0;  // of its result, or of what it reduces or writes in place
};

// Of a pending node.
Summary summarize(const mx::array& array);

// A hash of what the node's primitive does, equal for equivalent ones.
size_t fingerprint(const mx::array& array);

}  // namespace strided
