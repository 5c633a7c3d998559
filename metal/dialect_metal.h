// The start of every kernel that Metal compiles. dialect_cuda.h gives the same names.
#include <metal_stdlib>

// Safe math still fuses a * b + c, and a value's bits must not depend on the kernel around it.
#pragma clang fp contract(off)

#define INLINE inline __attribute__((always_inline))
#define SELDOM INLINE
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")

// Named one by one: the namespace grows with each Metal version, and could clash with our names.
// Outside `precise`, functions such as exp are the fast ones in a library built at run time.
namespace precise = metal::precise;
using metal::ceil;
using metal::copysign;
using metal::fabs;
using metal::floor;
using metal::fma;
using metal::isfinite;
using metal::max;
using metal::mem_flags;
using metal::min;
using metal::mulhi;
using metal::rint;
using metal::simd_shuffle_xor;
using metal::threadgroup_barrier;

INLINE float from_f16(ushort bits) { return float(as_type<half>(bits)); }
INLINE ushort to_f16(float x) { return as_type<ushort>(half(x)); }

// Addresses in threadgroup memory are numbers.
INLINE uint address_of(threadgroup uchar*) { return 0; }
INLINE threadgroup uchar* at_address(threadgroup uchar* storage, uint address) {
  return storage + address;
}

// Copies the first `bytes` of an aligned chunk to threadgroup memory, and may fill the rest. They
// have arrived once finish_copies returns.
template <int kBytes, bool kReadsAhead>
INLINE void start_copy(threadgroup uchar* to, const device uchar* from, uint bytes) {
  if (bytes < kBytes) {
    ROLLED for (uint i = 0; i < bytes; ++i) to[i] = from[i];
    return;
  }
  if (kBytes == 4) *(threadgroup uint*)to = *(const device uint*)from;
  if (kBytes == 8) *(threadgroup uint2*)to = *(const device uint2*)from;
  if (kBytes == 16) *(threadgroup uint4*)to = *(const device uint4*)from;
}

INLINE void finish_copies() {}

INLINE float divide(float a, float b) { return a / b; }

// Within 2.5 ULP, for x in [1, 2].
INLINE float rough_reciprocal(float x) { return metal::fast::divide(1.0f, x); }
