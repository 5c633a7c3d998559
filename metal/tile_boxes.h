// The geometry of the kernels that work in tiles. A tile is a box with any number of axes, and the
// last tile on an axis may be shorter. Threads number the places in a box and divide to find each,
// so they are all busy whatever its lengths are.

// Returns the remainder, and leaves the quotient in `n`. Exact while n * length is under 2^32.
INLINE uint take_small_digit(thread uint& n, uint length, uint reciprocal) {
  const uint quotient = mulhi(n + 1, reciprocal);
  const uint digit = n - quotient * length;
  n = quotient;
  return digit;
}

template <int kRank>
struct Box {
  uint length[kRank];
  uint reciprocal[kRank];
  uint size;
};

INLINE int side(uint edges, Index edge) { return (edges & uint(edge)) != 0 ? 1 : 0; }

// A BoxAxis is a LineAxis or a CopyAxis.
template <int kRank, typename BoxAxis>
INLINE Box<kRank> box_of(constant BoxAxis* axes, uint edges) {
  Box<kRank> box;
  box.size = 1;
  UNROLL for (int axis = 0; axis < kRank; ++axis) {
    constant Length& length = axes[axis].length[side(edges, axes[axis].edge)];
    box.length[axis] = uint(length.value);
    box.reciprocal[axis] = uint(length.reciprocal);
    box.size *= box.length[axis];
  }
  return box;
}

// Adds the offsets of place `flat`, whose first axis changes fastest. With kRepeats, the numbering
// goes round the box again and again, and the round is returned. Otherwise the last digit is.
template <bool kRepeats, int kRank, typename BoxAxis>
INLINE uint add_place(constant BoxAxis* axes, thread const Box<kRank>& box, uint flat,
                      thread Index* at) {
  enum { kColumns = sizeof(axes->stride) / sizeof(Index) };
  UNROLL for (int axis = 0; axis < kRank; ++axis) {
    const uint digit = kRepeats || axis + 1 < kRank
                           ? take_small_digit(flat, box.length[axis], box.reciprocal[axis])
                           : flat;
    UNROLL for (int i = 0; i < kColumns; ++i) at[i] += digit * axes[axis].stride[i];
  }
  return flat;
}

struct Tile {
  Index origin[kOperands];
  uint edges;  // a bit for each end of an axis that it lies at, where that matters
};

INLINE Tile first_tile(constant Common& common) {
  Tile tile;
  UNROLL for (int i = 0; i < kOperands; ++i) tile.origin[i] = common.origin[i];
  tile.edges = 0;
  return tile;
}

// False for the numbers that fill up the last blocks.
INLINE bool move_to(constant Grid& grid, Index number, thread Tile& tile) {
  Index in_block = take_digit(number, grid.block);
  UNROLL for (uint k = 0; k < kMaxGridRank; ++k) {
    if (k == uint(grid.rank)) break;
    constant GridAxis& axis = grid.axes[k];
    const Index digit =
        take_digit(number, axis.blocks) * axis.in_block.value + take_digit(in_block, axis.in_block);
    if (digit >= axis.tiles) return false;
    if (digit == 0) tile.edges |= uint(axis.first_edge);
    if (digit + 1 == axis.tiles) tile.edges |= uint(axis.last_edge);
    UNROLL for (int i = 0; i < kOperands; ++i) tile.origin[i] += digit * axis.stride[i];
  }
  return number == 0;
}
