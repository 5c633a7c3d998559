// Indexing and memory access, for all kernels.
//
// The generated text before this file gives Index (uint or ulong), Bits (wide enough for any
// item), the enum of sizes (kLoads, kStores, ...), and Operand<I> for each operand, loads first.

// One item of each operand.
struct Element {
  Bits of[kOperands];
  // For a scatter.
  Index offset;
  bool is_stored;
#ifdef HAS_SCANS
  Bits scanned[kFolds];
#endif
};

struct Offsets {
  Index of[kOperands];
};

struct Buffers {
  const device uchar* loads[kLoads + 1];
  device uchar* stores[kStores];
};

// Returns the remainder, and leaves the quotient in `n`.
INLINE Index take_digit(thread Index& n, constant Divisor& divisor) {
  const Index quotient = (multiply_high(n, divisor.multiplier) + n) >> divisor.shift;
  const Index digit = n - quotient * divisor.value;
  n = quotient;
  return digit;
}

// The offsets of position `flat` among `kRank` axes, the innermost first.
template <int kRank>
INLINE Offsets locate(constant Axis* axes, Index flat) {
  Offsets offsets = {};
  UNROLL for (int axis = 0; axis < kRank; ++axis) {
    const Index digit = axis + 1 < kRank ? take_digit(flat, axes[axis].extent) : flat;
    UNROLL for (int i = 0; i < kOperands; ++i) offsets.of[i] += digit * axes[axis].stride[i];
  }
  return offsets;
}

template <typename T>
INLINE T load_unit(const device T* from, bool reads_ahead) {
#ifdef DIALECT_HAS_READ_AHEAD
  if (reads_ahead) return read_ahead(from);
#endif
  return *from;
}

// Neighbouring bytes, moved with the widest accesses that divide their count. The planner sees to
// it that the address is aligned to those.
template <int kBytes>
struct Chunk {
  enum {
    kWords = (kBytes + 3) / 4,
    kUnit = (kBytes & -kBytes) < 16 ? (kBytes & -kBytes) : 16,
    kUnits = kBytes / kUnit
  };
  uint word[kWords + 3];  // the spare words keep the untaken branches below in bounds

  INLINE void load(const device uchar* from, bool reads_ahead) thread {
    UNROLL for (int i = 0; i < kUnits; ++i) {
      const int at = i * kUnit / 4;
      if (kUnit == 16) {
        const uint4 v = load_unit((const device uint4*)from + i, reads_ahead);
        word[at] = v.x, word[at + 1] = v.y, word[at + 2] = v.z, word[at + 3] = v.w;
      } else if (kUnit == 8) {
        const uint2 v = ((const device uint2*)from)[i];
        word[at] = v.x, word[at + 1] = v.y;
      } else if (kUnit == 4) {
        word[at] = load_unit((const device uint*)from + i, reads_ahead);
      } else {
        put(kUnit, i, kUnit == 2 ? uint(((const device ushort*)from)[i]) : uint(from[i]));
      }
    }
  }

  INLINE void store(device uchar* to) const thread {
    UNROLL for (int i = 0; i < kUnits; ++i) {
      const int at = i * kUnit / 4;
      if (kUnit == 16) {
        ((device uint4*)to)[i] = uint4{word[at], word[at + 1], word[at + 2], word[at + 3]};
      } else if (kUnit == 8) {
        ((device uint2*)to)[i] = uint2{word[at], word[at + 1]};
      } else if (kUnit == 4) {
        ((device uint*)to)[i] = word[at];
      } else if (kUnit == 2) {
        ((device ushort*)to)[i] = ushort(get(2, i));
      } else {
        to[i] = uchar(get(1, i));
      }
    }
  }

  // Item `i`, of `size` bytes. Bits above a narrow item are left in, for its cast to drop.
  INLINE Bits get(int size, int i) const thread {
    if (size == 8) return Bits(ulong(word[2 * i]) | ulong(word[2 * i + 1]) << 32);
    return word[i * size / 4] >> (i * size % 4 * 8);
  }

  // Items are put in ascending order, with no bits set above their size.
  INLINE void put(int size, int i, Bits bits) thread {
    const int shift = i * size % 4 * 8;
    word[i * size / 4] = (shift == 0 ? 0u : word[i * size / 4]) | uint(bits) << shift;
    if (size == 8) word[2 * i + 1] = uint(ulong(bits) >> 32);
  }
};

template <int I>
INLINE Bits load_item(thread const Buffers& buffers, Index offset) {
  if (Operand<I>::kIsPosition) return uint(offset);
  const device uchar* from = buffers.loads[I] + offset;
  Chunk<Operand<I>::kBytes> item;
  if (Operand<I>::kIsMisaligned) {
    UNROLL for (int i = 0; i < Operand<I>::kBytes; ++i) item.put(1, i, from[i]);
  } else {
    item.load(from, Operand<I>::kReadsAhead != 0);
  }
  return item.get(Operand<I>::kBytes, 0);
}

template <int I>
INLINE void store_item(thread const Buffers& buffers, Index offset, Bits bits) {
  Chunk<Operand<I>::kBytes> item;
  item.put(Operand<I>::kBytes, 0, bits);
  item.store(buffers.stores[I - kLoads] + offset);
}

// Loads `kCount` items, `step` bytes apart, into every `kPitch`th element.
//
// Operands that are dense together (the even and the odd items, say) each name the whole chunk
// through their leader, and the compiler loads it once.
template <int I, int kCount, int kPitch>
INLINE void load_run(thread const Buffers& buffers, thread const Offsets& at, Index step,
                     thread Element* into) {
  typedef Operand<I> Op;
  if (Op::kWays > 0) {
    Chunk<kCount * Op::kBytes*(Op::kWays > 0 ? Op::kWays : 1)> chunk;
    chunk.load(buffers.loads[Op::kLeader] + at.of[Operand<Op::kLeader>::kTwin],
               Op::kReadsAhead != 0);
    UNROLL for (int v = 0; v < kCount; ++v) {
      into[v * kPitch].of[I] = chunk.get(Op::kBytes, v * Op::kWays + Op::kWay);
    }
  } else {
    UNROLL for (int v = 0; v < kCount; ++v) {
      into[v * kPitch].of[I] =
          load_item<I>(buffers, at.of[Op::kTwin] + (Op::kIsRepeated ? 0 : v) * step);
    }
  }
}

// Stores that are dense together are numbered in a row, and their leader writes for all.
template <int I, int kCount, int kPitch>
INLINE void write_run(thread const Buffers& buffers, thread const Offsets& at, Index step,
                      thread const Element* from) {
  typedef Operand<I> Op;
  if (Op::kWays == 0) {
    UNROLL for (int v = 0; v < kCount; ++v) {
      store_item<I>(buffers, at.of[I] + v * step, from[v * kPitch].of[I]);
    }
  } else if (Op::kWay == 0) {
    Chunk<kCount * Op::kBytes*(Op::kWays > 0 ? Op::kWays : 1)> chunk;
    UNROLL for (int v = 0; v < kCount; ++v) {
      UNROLL for (int way = 0; way < Op::kWays; ++way) {
        chunk.put(Op::kBytes, v * Op::kWays + way, from[v * kPitch].of[I + way]);
      }
    }
    chunk.store(buffers.stores[I - kLoads] + at.of[I]);
  }
}

// In scatter.h.
template <int I, int kCount, int kPitch>
INLINE void scatter_run(thread const Buffers& buffers, Offsets at, Index step,
                        thread const Element* from);

template <int I, int kCount, int kPitch>
INLINE void store_run(thread const Buffers& buffers, thread const Offsets& at, Index step,
                      thread const Element* from) {
#ifdef HAS_SCATTER
  if (Operand<I>::kIsIndexed) return scatter_run<I, kCount, kPitch>(buffers, at, step, from);
#endif
  write_run<I, kCount, kPitch>(buffers, at, step, from);
}

// One value for each reduction.
struct Folds {
  Bits of[kFolds + 1];
};

// What is the same for every element.
struct Uniforms {
  Element scalars;
  ulong constants[kConstants + 1];
};

INLINE ulong bits_of(constant Literal& literal) {
  return ulong(literal.upper) << 32 | literal.lower;
}

INLINE Uniforms load_uniforms(thread const Buffers& buffers, constant Common& common) {
  Uniforms uniforms = {};
  constant Scalar* scalar = common.scalars;
#define LOAD_SCALAR(I)                                                                      \
  uniforms.scalars.of[I] = scalar->is_given != 0 ? Bits(bits_of(scalar->value))             \
                                                 : load_item<I>(buffers, common.origin[I]); \
  ++scalar;
  EACH_SCALAR(LOAD_SCALAR)
  UNROLL for (int i = 0; i < kConstants; ++i) uniforms.constants[i] = bits_of(common.constants[i]);
  return uniforms;
}

// What a gather adds to its operand's offset, generated after this file.
template <int I>
INLINE Index offset_of(thread const Uniforms& uniforms, thread const Element& element);

// As load_run. The elements already have all that their offsets need.
template <int I, int kCount, int kPitch>
INLINE void gather_run(thread const Buffers& buffers, thread const Uniforms& uniforms, Offsets at,
                       Index step, thread Element* into) {
  thread Index& start = at.of[Operand<I>::kTwin];
  if (Operand<I>::kJumpsInRun) {
    UNROLL for (int v = 0; v < kCount; ++v) {
      thread Element& element = into[v * kPitch];
      element.of[I] = load_item<I>(buffers, start + v * step + offset_of<I>(uniforms, element));
    }
  } else {
    start += offset_of<I>(uniforms, into[0]);
    load_run<I, kCount, kPitch>(buffers, at, step, into);
  }
}

// The program's steps, generated after this file. It fills the stores of `element`, and `terms`
// with what each reduction folds. Callers leave unused what they do not need.
INLINE void compute(thread const Uniforms& uniforms, thread Element& element,
                    thread const Folds& folded, thread Folds& terms);

INLINE void compute(thread const Uniforms& uniforms, thread Element& element) {
  const Folds none = {};
  Folds unused;
  compute(uniforms, element, none, unused);
}
