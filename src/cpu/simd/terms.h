// What a float32 leaf can read as one operand: items of some format, or the product of two.
#pragma once

#include "cpu/simd/halves.h"

namespace strided::cpu::STRIDED_ISA {

template <typename Format>
struct Plain {
  static STRIDED_INLINE Singles read(In items, In, int i) { return Format::read(items, i); }
};

// The product is rounded, just as if it were a step of its own.
template <typename Format>
struct Product {
  static STRIDED_INLINE Singles read(In first, In second, int i) {
    return Format::read(first, i) * Format::read(second, i);
  }
};

// A term of bfloat16 items, read in pairs. Other terms have no such form.
template <typename Term>
using Paired = std::conditional_t<
    std::is_same_v<Term, Plain<BFloat16>>, Plain<PairedBFloat16>,
    std::conditional_t<std::is_same_v<Term, Product<BFloat16>>, Product<PairedBFloat16>, void>>;

template <typename Term>
inline constexpr bool kIsProduct = false;
template <typename Format>
inline constexpr bool kIsProduct<Product<Format>> = true;

// Calls `visit` with Half if `type` is a half type, and else with Float32.
template <typename Half, typename Visit>
auto with_format(Type type, Visit visit) {
  return is_half(type) ? visit(Half{}) : visit(Float32{});
}

template <typename Half, typename Visit>
auto with_term(Term term, Visit visit) {
  return with_format<Half>(term.type, [&]<typename Format>(Format) {
    return term.is_product ? visit(Product<Format>{}) : visit(Plain<Format>{});
  });
}

}  // namespace strided::cpu::STRIDED_ISA
