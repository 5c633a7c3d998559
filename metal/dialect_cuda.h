// The start of every kernel that NVRTC compiles: MSL's names, spelt in CUDA.

// Templates test unsigned values for a sign, and a kernel uses few of the functions.
#pragma nv_diag_suppress 177, 186, 514

#define INLINE __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

template <typename To, typename From>
INLINE To as_type(From from) {
  static_assert(sizeof(To) == sizeof(From), "as_type keeps the size");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

INLINE uint mulhi(uint a, uint b) { return __umulhi(a, b); }
INLINE ulong mulhi(ulong a, ulong b) { return __umul64hi(a, b); }

enum class mem_flags { mem_threadgroup };
INLINE void threadgroup_barrier(mem_flags) { __syncthreads(); }
INLINE uint simd_shuffle_xor(uint value, ushort mask) { return __shfl_xor_sync(~0u, value, mask); }

// The float overloads of CUDA's functions are the precise ones.
namespace precise {
using ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::cos, ::cosh, ::exp, ::exp2;
using ::fmod, ::log, ::log10, ::log2, ::pow, ::rsqrt, ::sin, ::sinh, ::sqrt, ::tan, ::tanh;
}  // namespace precise

INLINE float from_f16(ushort bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

INLINE ushort to_f16(float x) {
  ushort bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

#if __CUDA_ARCH__ >= 800
#define DIALECT_HAS_TO_BF16
INLINE ushort to_bf16(float x) {
  ushort bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif

// Within 1 ULP, for x in [1, 2].
INLINE float rough_reciprocal(float x) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

// From here on, __device__ cannot be used: its expansion holds the word.
#define device
#define threadgroup
#define thread
#define constant const
