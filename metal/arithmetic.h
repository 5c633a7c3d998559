// Item types, casts and the cheap rows of the op table. No input is undefined behaviour.

typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef float f32;

INLINE f32 from_bf16(u16 bits) { return as_type<f32>(u32(bits) << 16); }

// round_bf16 and round_f16 give the nearest value that the half type holds.
#ifndef DIALECT_HAS_BF16
INLINE f32 round_bf16(f32 x) {
  const u32 bits = as_type<u32>(x);
  return as_type<f32>(x != x ? 0x7fff0000u : (bits + 0x7fffu + (bits >> 16 & 1u)) & 0xffff0000u);
}
INLINE u16 to_bf16(f32 x) { return u16(as_type<u32>(round_bf16(x)) >> 16); }
#endif

INLINE f32 round_f16(f32 x) { return from_f16(to_f16(x)); }

// A float that the integer cannot hold gives what x86 gives: the lowest signed value.
INLINE i32 truncate_32(f32 x) { return fabs(x) < 2147483648.0f ? i32(x) : i32(0x80000000u); }
INLINE i64 truncate_64(f32 x) { return fabs(x) < 9223372036854775808.0f ? i64(x) : i64(1ul << 63); }

// The second argument only picks the overload.
template <typename From, typename To>
INLINE To convert_like(From x, To) {
  return To(x);
}
template <typename To>
INLINE To convert_like(f32 x, To) {
  return To(truncate_32(x));
}
INLINE f32 convert_like(f32 x, f32) { return x; }
INLINE i64 convert_like(f32 x, i64) { return truncate_64(x); }
INLINE u32 convert_like(f32 x, u32) {
  return x >= 0.0f && x < 4294967296.0f ? u32(x) : u32(truncate_32(x));
}
INLINE u64 convert_like(f32 x, u64) {
  return x >= 0.0f && x < 18446744073709551616.0f ? u64(x) : u64(truncate_64(x));
}

template <typename To, typename From>
INLINE To convert(From x) {
  return convert_like(x, To(0));
}

// The same bits in a type whose arithmetic wraps. Narrow integers are promoted to i32.
INLINE u32 wrapping(i32 a) { return u32(a); }
INLINE u32 wrapping(u32 a) { return a; }
INLINE u64 wrapping(i64 a) { return u64(a); }
INLINE u64 wrapping(u64 a) { return a; }
INLINE f32 wrapping(f32 a) { return a; }

template <typename T>
INLINE T plus(T a, T b) {
  return T(wrapping(a) + wrapping(b));
}

template <typename T>
INLINE T minus(T a, T b) {
  return T(wrapping(a) - wrapping(b));
}

template <typename T>
INLINE T times(T a, T b) {
  return T(wrapping(a) * wrapping(b));
}

// The same on a half type's bits, as in times_bf16. float32 has so many more that rounding twice
// gives what rounding once does.
#ifndef DIALECT_HAS_HALF_OPS
#define HALF_OP(NAME, INSTRUCTION, HALF) \
  INLINE u16 NAME##_##HALF(u16 a, u16 b) { return to_##HALF(NAME(from_##HALF(a), from_##HALF(b))); }
#endif
#define HALF_OPS(HALF) HALF_OP(plus, add, HALF) HALF_OP(minus, sub, HALF) HALF_OP(times, mul, HALF)
HALF_OPS(f16)
HALF_OPS(bf16)

template <typename T>
INLINE T negate(T a) {
  return T(-wrapping(a));
}

template <typename T>
INLINE T magnitude(T a) {
  return a < T(0) ? negate(a) : a;
}
INLINE f32 magnitude(f32 a) { return fabs(a); }

template <typename T>
INLINE T signum(T a) {
  return a > T(0) ? T(1) : a < T(0) ? T(-1) : T(0);
}

// NaN wins, and a tie gives b.
template <typename T>
INLINE T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

template <typename T>
INLINE T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

// The same, but for a tie of 0 and -0.
template <typename T>
INLINE T highest(T a, T b) {
  return maximum(a, b);
}

template <typename T>
INLINE T lowest(T a, T b) {
  return minimum(a, b);
}

// A negative count wraps to a huge one, and a count past the width shifts every bit out.
template <typename T>
INLINE T shift_left(T a, T count) {
  return wrapping(count) < u32(8 * sizeof(T)) ? T(wrapping(a) << u32(count)) : T(0);
}

template <typename T>
INLINE T shift_right(T a, T count) {
  return wrapping(count) < u32(8 * sizeof(T)) ? T(a >> u32(count)) : a < T(0) ? T(-1) : T(0);
}

INLINE u32 multiply_high(u32 a, u32 b) { return mulhi(a, b); }
INLINE u64 multiply_high(u64 a, u64 b) { return mulhi(a, b); }

INLINE u64 complex_times(u64 a, u64 b) {
  const f32 a_re = as_type<f32>(u32(a)), a_im = as_type<f32>(u32(a >> 32));
  const f32 b_re = as_type<f32>(u32(b)), b_im = as_type<f32>(u32(b >> 32));
  const f32 re = minus(times(a_re, b_re), times(a_im, b_im));
  const f32 im = plus(times(a_re, b_im), times(a_im, b_re));
  return u64(as_type<u32>(re)) | u64(as_type<u32>(im)) << 32;
}
