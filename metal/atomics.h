// Atomic operations, in both dialects. Only a kernel that scatters is built with them.
//
// atomic_replace fails if the word is no longer `seen`, which then gets its value. On Metal it may
// also fail for no reason.

// Tags for the half types, whose items are held as their bits.
struct Is_f16 {};
struct Is_bf16 {};

// Each returns whether the device has such an operation. The last argument picks the overload.
template <typename T>
INLINE bool atomic_add(device uchar*, uint, T) {
  return false;
}

#ifdef __CUDA_ARCH__
INLINE uint atomic_read(uchar* word) { return *(volatile uint*)word; }

INLINE bool atomic_replace(uchar* word, uint& seen, uint wanted) {
  const uint expected = seen;
  asm volatile("atom.global.cas.b32 %0, [%1], %2, %3;"
               : "=r"(seen)
               : "l"(word), "r"(expected), "r"(wanted)
               : "memory");
  return seen == expected;
}

#define ATOMIC_ADD(T, TYPE, REGISTER, VALUE)                                                   \
  INLINE bool atomic_add(uchar* to, uint bits, T) {                                            \
    asm volatile("red.global.add." TYPE " [%0], %1;" : : "l"(to), REGISTER(VALUE) : "memory"); \
    return true;                                                                               \
  }
ATOMIC_ADD(uint, "u32", "r", bits)
ATOMIC_ADD(int, "u32", "r", bits)
ATOMIC_ADD(float, "f32", "f", as_type<float>(bits))
ATOMIC_ADD(Is_f16, "noftz.f16", "h", ushort(bits))

#if __CUDA_ARCH__ >= 900
ATOMIC_ADD(Is_bf16, "noftz.bf16", "h", ushort(bits))

#define DIALECT_ADDS_CHUNKS
template <typename T>
INLINE bool atomic_add_chunk(uchar*, const uint*, T) {
  return false;
}

#define ATOMIC_ADD_CHUNK(T, TYPE, REGISTER, WORD)                                                 \
  INLINE bool atomic_add_chunk(uchar* to, const uint* words, T) {                                 \
    asm volatile("red.global.add." TYPE " [%0], {%1, %2, %3, %4};"                                \
                 :                                                                                \
                 : "l"(to), REGISTER(as_type<WORD>(words[0])), REGISTER(as_type<WORD>(words[1])), \
                   REGISTER(as_type<WORD>(words[2])), REGISTER(as_type<WORD>(words[3]))           \
                 : "memory");                                                                     \
    return true;                                                                                  \
  }
ATOMIC_ADD_CHUNK(float, "v4.f32", "f", float)
ATOMIC_ADD_CHUNK(Is_f16, "noftz.v4.f16x2", "r", uint)
ATOMIC_ADD_CHUNK(Is_bf16, "noftz.v4.bf16x2", "r", uint)
#endif
#else
INLINE uint atomic_read(device uchar* word) {
  return metal::atomic_load_explicit((device metal::atomic_uint*)word, metal::memory_order_relaxed);
}

INLINE bool atomic_replace(device uchar* word, thread uint& seen, uint wanted) {
  return metal::atomic_compare_exchange_weak_explicit((device metal::atomic_uint*)word, &seen,
                                                      wanted, metal::memory_order_relaxed,
                                                      metal::memory_order_relaxed);
}

INLINE bool atomic_add(device uchar* to, uint bits, uint) {
  metal::atomic_fetch_add_explicit((device metal::atomic_uint*)to, bits,
                                   metal::memory_order_relaxed);
  return true;
}

INLINE bool atomic_add(device uchar* to, uint bits, int) { return atomic_add(to, bits, 0u); }

INLINE bool atomic_add(device uchar* to, uint bits, float) {
  metal::atomic_fetch_add_explicit((device metal::atomic_float*)to, as_type<float>(bits),
                                   metal::memory_order_relaxed);
  return true;
}
#endif
