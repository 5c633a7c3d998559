// The start of every kernel that NVRTC compiles: MSL's names, spelt in CUDA.

// Templates test unsigned values for a sign, and a kernel uses few of the functions and branches.
#pragma nv_diag_suppress 128, 177, 186, 514

#define INLINE __forceinline__
#define SELDOM static __noinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

template <typename To, typename From>
INLINE To as_type(From from) {
  return __builtin_bit_cast(To, from);
}

INLINE uint mulhi(uint a, uint b) { return __umulhi(a, b); }
INLINE ulong mulhi(ulong a, ulong b) { return __umul64hi(a, b); }

enum class mem_flags { mem_threadgroup };
INLINE void threadgroup_barrier(mem_flags) { __syncthreads(); }
INLINE uint simd_shuffle_xor(uint value, ushort mask) { return __shfl_xor_sync(~0u, value, mask); }

// The float overloads of CUDA's functions are the precise ones, so precise::exp is ::exp.
#define precise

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
#define DIALECT_HAS_BF16
// The conversion of a single value runs on a slower unit than this one of a pair.
INLINE uint to_bf16_pair(float upper, float lower) {
  uint bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(upper), "f"(lower));
  return bits;
}
INLINE ushort to_bf16(float x) { return ushort(to_bf16_pair(0.0f, x)); }
INLINE float round_bf16(float x) { return as_type<float>(to_bf16_pair(x, 0.0f)); }

// One instruction each, where the templates of arithmetic.h take three.
INLINE float highest(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE float lowest(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

#if __CUDA_ARCH__ >= 900
#define DIALECT_HAS_HALF_OPS
#define HALF_OP(NAME, INSTRUCTION, HALF)                                         \
  INLINE ushort NAME##_##HALF(ushort a, ushort b) {                              \
    ushort bits;                                                                 \
    asm(#INSTRUCTION ".rn." #HALF " %0, %1, %2;" : "=h"(bits) : "h"(a), "h"(b)); \
    return bits;                                                                 \
  }
#endif

#if __CUDA_ARCH__ >= 800
#define DIALECT_HAS_TF32
INLINE uint to_tf32(float x) {
  uint bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

// A SIMD group adds a product of 16 by 16 and 16 by 8 TF32 items to its sums. Lane 4g + t gives a
// quarter of column g, and of rows g and g + 8 with their items alternating. It has columns 2t and
// 2t + 1 of those rows' sums.
INLINE void multiply_block(float* upper_sums, float* lower_sums, uint4 front, uint4 back,
                           uint4 column) {
  UNROLL for (int half = 0; half < 2; ++half) {
    const uint4 rows = half ? back : front;
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(upper_sums[0]), "+f"(upper_sums[1]), "+f"(lower_sums[0]), "+f"(lower_sums[1])
        : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(half ? column.z : column.x),
          "r"(half ? column.w : column.y));
  }
}
#endif

// Addresses in threadgroup memory are numbers. Hiding where the first comes from keeps the compiler
// from finding it again, and adding it, at every access.
INLINE uint address_of(uchar* storage) {
  uint address = uint(__cvta_generic_to_shared(storage));
  asm volatile("" : "+r"(address));
  return address;
}
INLINE uchar* at_address(uchar*, uint address) { return (uchar*)__cvta_shared_to_generic(address); }

#if __CUDA_ARCH__ >= 800
#define DIALECT_HAS_READ_AHEAD
// These also bring the bytes around into the last cache. Other widths have not been measured.
INLINE uint read_ahead(const uint* from) {
  uint v;
  asm("ld.global.L2::256B.u32 %0, [%1];" : "=r"(v) : "l"(from));
  return v;
}

INLINE uint4 read_ahead(const uint4* from) {
  uint4 v;
  asm("ld.global.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
      : "l"(from));
  return v;
}
#endif

// Within 1 ULP, unless x or the result is subnormal, which counts as zero.
INLINE float rough_reciprocal(float x) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

// Within 2 ULP, and with no branch.
INLINE float rough_divide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

SELDOM float divide_extremes(float a, float b) { return a / b; }

// The same bits as a / b. That takes a slow path for every zero, and inverts a shared divisor again
// for each item.
INLINE float divide(float a, float b) {
  const float rough = rough_reciprocal(b);
  const float reciprocal = fmaf(rough, fmaf(-b, rough, 1.0f), rough);
  const float estimate = a * reciprocal;
  const float quotient = fmaf(reciprocal, fmaf(-b, estimate, a), estimate);
  // Below this the remainder is not exact. An overflow on the way has made the quotient NaN.
  constexpr float kLeast = 0x1p-100f;
  if (fabsf(a) >= kLeast && fabsf(quotient) >= kLeast) return quotient;
  return a == 0.0f && estimate == 0.0f ? estimate : divide_extremes(a, b);
}

// The buffers of all the members of a batch. src/gpu/batch.h has the host's side.
template <int kBuffers>
struct BufferTable {
  struct {
    ushort first, step;
  } places[32];
  uchar* buffers[kBuffers];

  INLINE uchar* of(int slot, uint member) const {
    uchar* const buffer = buffers[places[slot].first + member * places[slot].step];
    __builtin_assume(__isGlobal(buffer));  // or each access would test for the other kinds
    return buffer;
  }
};

// From here on, __device__ cannot be used: its expansion holds the word.
#define device
#define threadgroup
#define thread
#define constant const
