// What the host tells each kernel. src/gpu/plan/arguments.h reads this same text, to fill the
// records and to pack them, and defines each array's count from what it was given.
//
// Index is uint or ulong. Offsets are in bytes. They wrap around, which is how negative strides
// work.

#ifndef RECORD
#define RECORD(name) struct name {
#define FIELD(type, name) type name;
#define ARRAY(type, name, count) type name[count];
#define END_RECORD \
  }                \
  ;
#endif

// A threadgroup's place in a grid that may take many dispatches. All arguments start with the place
// of their dispatch's first group.
RECORD(Group)
  FIELD(Index, x)
  FIELD(Index, y)
END_RECORD

#ifdef LOOP_RECORDS
// 32 bits in each half.
RECORD(Literal)
  FIELD(Index, lower)
  FIELD(Index, upper)
END_RECORD

// The host passes a scalar's value if it has it: on CUDA, its memory is across the bus.
RECORD(Scalar)
  FIELD(Index, is_given)
  FIELD(Literal, value)
END_RECORD

RECORD(Common)
  FIELD(Group, first)
  ARRAY(Index, origin, kOperands)
  ARRAY(Scalar, scalars, kScalarSlots)  // MSL has no empty arrays, so one may be spare
  ARRAY(Literal, constants, kConstantSlots)
END_RECORD

// Division by multiply and shift, exact for numerators whose top bit is clear.
RECORD(Divisor)
  FIELD(Index, value)
  FIELD(Index, multiplier)
  FIELD(Index, shift)
END_RECORD

RECORD(Axis)
  FIELD(Divisor, extent)
  ARRAY(Index, stride, kOperands)
END_RECORD
#endif

#ifdef ROWS_RECORDS
RECORD(RowsArguments)
  FIELD(Common, common)
  ARRAY(Index, step, kOperands)  // along the inner axis
  ARRAY(Axis, outer, kOuterRank)
  FIELD(Index, runs)
  FIELD(Index, rows)
  FIELD(Index, threads_x)
  FIELD(Index, threads_y)
END_RECORD
#endif

#ifdef REDUCE_RECORDS
RECORD(ReduceArguments)
  FIELD(Common, common)
  ARRAY(Index, along_step, kOperands)   // between the items of a run
  ARRAY(Index, across_step, kOperands)  // between neighbouring rows
  ARRAY(Index, segment_step, kOperands)
  ARRAY(Axis, kept, kKeptRank)
  ARRAY(Axis, reduced, kReducedRank)  // the first counts runs
  FIELD(Index, rows)
  FIELD(Index, runs)
  FIELD(Index, runs_in_segment)
  FIELD(Index, lane_shift)
  FIELD(Index, lane_bits)
  FIELD(Index, row_threads)  // in a threadgroup
END_RECORD
#endif

#if defined(TILES_RECORDS) || defined(TILE_FOLDS_RECORDS)
RECORD(Length)
  FIELD(Index, value)
  FIELD(Index, reciprocal)  // (2^32 - 1) / value
END_RECORD

// Tiles are numbered in blocks, so that neighbours on every axis run while the sectors that they
// share are in the cache.
RECORD(GridAxis)
  FIELD(Divisor, in_block)
  FIELD(Divisor, blocks)
  FIELD(Index, tiles)
  FIELD(Index, first_edge)
  FIELD(Index, last_edge)
  ARRAY(Index, stride, kOperands)
END_RECORD

RECORD(Grid)
  FIELD(Index, rank)
  FIELD(Divisor, block)  // its tiles
  ARRAY(GridAxis, axes, kMaxGridRank)
END_RECORD

RECORD(LineAxis)
  FIELD(Index, edge)                  // the bit of Tile::edges that says which length applies
  ARRAY(Length, length, kSides)       // in most tiles, and in the last
  ARRAY(Index, stride, kLineColumns)  // of each operand, and then of the part
END_RECORD

// Threads compute along lines. One axis is dealt out among `parts` lines, so a line takes every
// parts-th item of it.
RECORD(Lines)
  FIELD(Index, edge)
  ARRAY(Index, length, kSides)
  FIELD(Index, parts)
  ARRAY(Index, step, kOperands)
  ARRAY(LineAxis, starts, kLineRank)
END_RECORD

RECORD(CopyAxis)
  FIELD(Index, edge)
  ARRAY(Length, length, kSides)
  ARRAY(Index, stride, kCopyColumns)  // in device memory, and in the tile
END_RECORD

RECORD(Run)
  FIELD(Index, lowest)  // its lowest byte is this far below its first item
  FIELD(Index, bytes)
  FIELD(Length, chunks)  // the most that it takes
END_RECORD

// How threads share the runs along a copy's last axis.
RECORD(Dealing)
  FIELD(Index, parts)
  ARRAY(Index, step, kCopyColumns)
END_RECORD

RECORD(Copy)
  FIELD(Index, start)  // in threadgroup memory: of the chunk that holds the tile's first item
  FIELD(Index, begin)  // in device memory: of a load, counted from the start of its sector
  FIELD(Index, end)
  FIELD(Index, first_edge)  // of the axis on which a store's tiles overlap; else 0
  FIELD(Index, last_edge)
  ARRAY(Run, run, kSides)
  FIELD(Dealing, chunks)
  FIELD(Dealing, ends)  // of a store's runs, which fill no sector
  ARRAY(CopyAxis, runs, kMaxCopyRank)
END_RECORD
#endif

#ifdef TILES_RECORDS
RECORD(TilesArguments)
  FIELD(Common, common)
  FIELD(Grid, grid)
  FIELD(Lines, lines)
  ARRAY(Copy, copies, kCopySlots)
END_RECORD
#endif

#ifdef TILE_FOLDS_RECORDS
RECORD(TileFoldsArguments)
  FIELD(Common, common)
  FIELD(Divisor, segments)
  ARRAY(Index, segment_step, kOperands)
  FIELD(Index, reduced_tiles)
  FIELD(Index, lanes)
  FIELD(Grid, kept)
  FIELD(Grid, reduced)
  ARRAY(LineAxis, rows, kRowRank)
  FIELD(Lines, lines)
  ARRAY(Copy, copies, kCopySlots)
END_RECORD
#endif

#ifdef PRODUCT_RECORDS
RECORD(Strides)
  ARRAY(Index, of, kAxes)
END_RECORD

RECORD(ProductArguments)
  FIELD(Group, first)
  FIELD(Index, rows)
  FIELD(Index, columns)
  FIELD(Index, inner)
  FIELD(Index, shares)  // of the inner axis. Each is one matrix, and the last may be shorter
  FIELD(Index, share_length)
  FIELD(Index, tiles_per_group)
  FIELD(Index, splits)
  FIELD(Index, first_column)        // earlier launches took those before it
  ARRAY(Index, batch, kBatchSlots)  // the first is spare
  ARRAY(Strides, strides, kOperands)
END_RECORD
#endif

#undef RECORD
#undef FIELD
#undef ARRAY
#undef END_RECORD
