// The start of every kernel that Metal compiles. dialect_cuda.h gives the same names.
#include <metal_stdlib>

// Safe math still fuses a * b + c, and a value's bits must not depend on the kernel around it.
#pragma clang fp contract(off)

#define INLINE inline __attribute__((always_inline))
#define SELDOM INLINE
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")

// Named one by one: the namespace grows with each Metal version, and could clash with our names.
// Outside `precise`, all float functions are the fast ones in a library built at run time.
namespace precise = metal::precise;
using metal::isfinite;
using metal::max;
using metal::mem_flags;
using metal::min;
using metal::mulhi;
using metal::simd_shuffle_xor;
using metal::threadgroup_barrier;
using precise::ceil;
using precise::fabs;
using precise::floor;
using precise::fma;
using precise::rint;

INLINE float copysign(float size, float sign) {
  return as_type<float>((as_type<uint>(size) & 0x7fffffffu) | (as_type<uint>(sign) & 0x80000000u));
}

INLINE float from_f16(ushort bits) { return float(as_type<half>(bits)); }
INLINE ushort to_f16(float x) { return as_type<ushort>(half(x)); }

// Addresses in threadgroup memory are numbers.
INLINE uint address_of(threadgroup uchar*) { return 0; }
INLINE threadgroup uchar* at_address(threadgroup uchar* storage, uint address) {
  return storage + address;
}

INLINE float divide(float a, float b) { return a / b; }
INLINE float rough_divide(float a, float b) { return a / b; }

// Within 2.5 ULP, for x in [1, 2].
INLINE float rough_reciprocal(float x) { return metal::fast::divide(1.0f, x); }
