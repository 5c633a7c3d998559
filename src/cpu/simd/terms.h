// What a float32 microkernel can read as one operand: items of some format, or the product of two.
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

// The product of two half-type nodes.
template <typename Half>
struct RoundedProduct {
  static STRIDED_INLINE Singles read(In first, In second, int i) {
    return Half::round_product(Product<Half>::read(first, second, i));
  }
};

// A term of bfloat16 items, read in pairs. Other terms have no such form.
template <typename Term>
struct PairedForm : std::type_identity<void> {};
template <template <typename> typename Term>
struct PairedForm<Term<BFloat16>> : std::type_identity<Term<PairedBFloat16>> {};
template <typename Term>
using Paired = typename PairedForm<Term>::type;

template <typename Term>
inline constexpr bool kIsProduct = true;
template <typename Format>
inline constexpr bool kIsProduct<Plain<Format>> = false;

// Calls `visit` with Half if `type` is a half type, and else with Float32.
template <typename Half, typename Visit>
auto with_format(Type type, Visit visit) {
  return is_half(type) ? visit(Half{}) : visit(Float32{});
}

template <typename Half, typename Visit>
auto with_term(Term term, Visit visit) {
  if (term.is_rounded) return visit(RoundedProduct<Half>{});
  return with_format<Half>(term.type, [&]<typename Format>(Format) {
    return term.is_product ? visit(Product<Format>{}) : visit(Plain<Format>{});
  });
}

}  // namespace strided::cpu::STRIDED_ISA
