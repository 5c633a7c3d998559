// The costly rows of the op table. Coefficients are minimax fits of the relative error, rounded to
// float one at a time. Metal lets its exp and log be 4 ULP off, so a function whose error would
// follow theirs does not call them.

// x // 0 is 0, and the lowest value // -1 wraps.
template <typename T>
INLINE T floor_divide(T a, T b) {
  if (b == T(0)) return T(0);
  if (b < T(0) && b == T(-1)) return negate(a);
  const T quotient = T(a / b);
  return (a < T(0)) != (b < T(0)) && times(quotient, b) != a ? T(quotient - 1) : quotient;
}
INLINE f32 floor_divide(f32 a, f32 b) { return floor(a / b); }

template <typename T>
INLINE T floor_remainder(T a, T b) {
  return minus(a, times(floor_divide(a, b), b));
}
INLINE f32 floor_remainder(f32 a, f32 b) {
  const f32 rest = precise::fmod(a, b);
  return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

template <typename T>
INLINE T power(T base, T exponent) {
  T result = T(exponent < T(0) ? 0 : 1);
  for (; exponent > T(0); exponent = T(exponent >> 1)) {
    if ((exponent & 1) != 0) result = times(result, base);
    base = times(base, base);
  }
  return result;
}
SELDOM f32 any_power(f32 base, f32 exponent) { return precise::pow(base, exponent); }
INLINE f32 power(f32 base, f32 exponent) {
  const f32 square_or_cube = base * base * (exponent == 2.0f ? 1.0f : base);
  return exponent == 2.0f || exponent == 3.0f ? square_or_cube : any_power(base, exponent);
}

// Every device agrees on the angle of (1, 0) and (-1, 0); not all do at the origin.
INLINE f32 angle(f32 y, f32 x) {
  return precise::atan2(y, y == 0.0f && x == 0.0f ? copysign(1.0f, x) : x);
}

// Coefficients run from the constant term up.
INLINE f32 polynomial(f32, f32 last) { return last; }
template <typename... Higher>
INLINE f32 polynomial(f32 x, f32 first, f32 second, Higher... higher) {
  return fma(polynomial(x, second, higher...), x, first);
}

// sin(x - turns * pi), for a difference within a quarter turn of 0, negated if `sign` has its top
// bit. The coefficients are nudged so that, for every float, rounding never takes it past 1.
INLINE f32 signed_sine(f32 x, f32 turns, u32 sign) {
  const f32 r = fma(turns, 3.430249e-15f, fma(turns, 8.742278e-8f, fma(turns, -3.1415927f, x)));
  const f32 tail = polynomial(r * r, -0.16666657f, 8.333051e-3f, -1.9808905e-4f, 2.603376e-6f);
  return as_type<f32>(as_type<u32>(fma(tail * (r * r), r, r)) ^ (sign & 0x80000000u));
}

// Three floats hold only so much of pi.
INLINE bool is_huge_angle(f32 x) { return fabs(x) >= 131072.0f; }
SELDOM f32 sine_of_huge(f32 x) { return precise::sin(x); }
SELDOM f32 cosine_of_huge(f32 x) { return precise::cos(x); }

// Adding 1.5 * 2^23 rounds to an integer, which lands in the low bits.
INLINE f32 sine(f32 x) {
  const f32 biased = fma(fabs(x), 0.318309886f, 12582912.0f);
  const u32 sign = (as_type<u32>(biased) << 31) + as_type<u32>(x);
  const f32 moderate = signed_sine(fabs(x), biased - 12582912.0f, sign);
  return is_huge_angle(x) ? sine_of_huge(x) : moderate;
}

INLINE f32 cosine(f32 x) {
  const f32 biased = fma(fabs(x), 0.318309886f, 0.5f) + 12582912.0f;
  const f32 moderate =
      signed_sine(fabs(x), biased - 12582912.0f - 0.5f, as_type<u32>(biased) << 31);
  return is_huge_angle(x) ? cosine_of_huge(x) : moderate;
}

// exp(x) * 2^shift is scale * (1 + excess). The shift keeps the scale a normal float.
struct Exponential {
  f32 scale;
  f32 excess;
};

INLINE Exponential split_exp(f32 x, f32 shift) {
  // Adding 1.5 * 2^23 rounds to an integer, which lands in the low bits with its exponent bias.
  const f32 rounder = 12582912.0f + 127.0f + shift;
  const f32 biased = fma(x, 1.44269504f, rounder);
  const f32 n = biased - rounder;
  const f32 r = fma(n, 1.90465430e-9f, fma(n, -0.693147182f, x));
  const f32 tail =
      polynomial(r, 4.9999997e-1f, 1.6666546e-1f, 4.1667435e-2f, 8.366259e-3f, 1.3870646e-3f);
  return Exponential{as_type<f32>(as_type<u32>(biased) << 23), fma(r * r, tail, r)};
}

INLINE f32 exp_minus_one(f32 x) {
  const Exponential e = split_exp(x < -20.0f ? -20.0f : x > 89.0f ? 89.0f : x, -1.0f);
  return fabs(x) < 1e-8f ? x : 2.0f * fma(e.excess, e.scale, e.scale - 0.5f);
}

INLINE f32 sigmoid(f32 x) {
  const Exponential e = split_exp(fabs(x) > 105.0f ? -105.0f : -fabs(x), 64.0f);
  const f32 small = fma(e.excess, e.scale, e.scale) * 5.42101086e-20f;  // 2^-64
  const f32 numerator = x < 0.0f ? small : 1.0f;
  const f32 denominator = 1.0f + small;
  // One correction does the work of a full division, whose special cases cannot arise here.
  const f32 reciprocal = rough_reciprocal(denominator);
  const f32 rough = numerator * reciprocal;
  return fma(fma(-denominator, rough, numerator), reciprocal, rough);
}

// log(whole + x) without rounding the sum, which is finite and at least 2^-24. `whole` is 0 or 1.
INLINE f32 log_of_sum(f32 whole, f32 x) {
  // The sum is 2^n * (1 + r), with 1 + r between sqrt(1/2) and sqrt(2).
  const i32 n = (as_type<i32>(whole + x) - 0x3f3504f3) >> 23;
  const f32 scale = as_type<f32>((129 - n) << 23);  // 4 * 2^-n, as 2^-128 is not normal
  const f32 r = fma(0.25f * x, scale, fma(0.25f * whole, scale, -1.0f));
  const f32 tail = polynomial(r, -4.999999e-1f, 3.3333948e-1f, -2.5001785e-1f, 1.9962156e-1f,
                              -1.6570027e-1f, 1.4916784e-1f, -1.4309916e-1f, 8.740536e-2f);
  return fma(f32(n), 0.693147182f, fma(r * r, tail, r));
}

// -inf at the edge of a function's domain, and NaN beyond it.
INLINE f32 past_domain(bool on_edge) { return as_type<f32>(on_edge ? 0xff800000u : 0x7fc00000u); }

INLINE f32 log_one_plus(f32 x) {
  if (x <= -1.0f) return past_domain(x == -1.0f);
  return fabs(x) < 1e-8f || !isfinite(x) ? x : log_of_sum(1.0f, x);
}

INLINE f32 log_add_exp(f32 a, f32 b) {
  const f32 high = maximum(a, b);
  const f32 low = minimum(a, b);
  const f32 gap = a == b ? 0.0f : low - high;  // equal infinities have no difference
  const f32 ratio = precise::exp(gap);
  // exp would turn the rounding of a large gap into many ULP, so what it lost is put back.
  const f32 rounded_high = low - gap;
  const f32 lost = (low - (gap + rounded_high)) + (rounded_high - high);
  return high + log_one_plus(isfinite(lost) ? fma(ratio, lost, ratio) : ratio);
}

INLINE f32 error_function(f32 x) {
  const f32 inner = polynomial(x * x, 1.2837912e-1f, -3.7612325e-1f, 1.1280175e-1f, -2.6711227e-2f,
                               4.917484e-3f, -5.6312163e-4f);
  // The distance from 1 is under 0.16, which shrinks exp2's error to a part of an ULP.
  const f32 log_distance = polynomial(fabs(x) - 1.0f, -2.6684167f, -3.807215f, -1.2165029f,
                                      -5.9226573e-2f, 1.3058365e-2f, -1.6714007e-3f);
  return fabs(x) >= 1.0f ? copysign(1.0f - precise::exp2(log_distance), x) : fma(inner, x, x);
}

// bfloat16 has so few bits that these round nearly every value as the functions above would. A
// quotient of two such values is never within 2^-17 of a tie, unless it is subnormal.
INLINE u16 over_bf16(u16 a, u16 b) { return to_bf16(rough_divide(from_bf16(a), from_bf16(b))); }

INLINE u16 sigmoid_bf16(u16 bits) {
  const f32 x = from_bf16(bits);
  const f32 small = precise::exp2(fabs(x) * -1.44269504f);
  return to_bf16((x < 0.0f ? small : 1.0f) * rough_reciprocal(1.0f + small));
}

// From 2.25 on it rounds to 1.
INLINE u16 erf_bf16(u16 bits) {
  const f32 x = highest(lowest(from_bf16(bits), 2.25f), -2.25f);
  return to_bf16(x * polynomial(x * x, 1.1283792f, -0.3761156f, 0.1127714f, -0.026721895f,
                                0.005068133f, -0.0007582456f, 8.370297e-05f, -5.932357e-06f,
                                1.9764444e-07f));
}

// erfinv(x) / x is smooth in w = -log(1 - x^2), and close to sqrt(w) in the tails.
INLINE f32 inverse_error(f32 x) {
  if (!(fabs(x) < 1.0f)) return -x * past_domain(fabs(x) == 1.0f);
  const f32 w = -log_of_sum(0.0f, fma(-x, x, 1.0f));
  if (w < 4.0f) {
    const f32 excess =
        polynomial(w, -1.13773085e-1f, 2.320142e-1f, 1.154567e-2f, -2.3256983e-3f, -1.3955515e-4f,
                   5.392734e-5f, -2.303077e-7f, -8.811702e-7f, 6.857866e-8f);
    return copysign(fma(excess, x, x), x);  // the sum loses the sign of -0
  }
  const f32 root = precise::sqrt(w);
  const f32 rest = polynomial(root - 3.0f, -1.6702321e-1f, 1.6747672e-3f, 9.446017e-3f,
                              -7.6344563e-3f, 5.680773e-3f, -3.6064014e-3f, 1.5021468e-3f,
                              -5.0679897e-5f, -3.2432118e-4f, 1.19095224e-4f);
  return fma(root, x, rest * x);
}

INLINE void mix_words(thread u32& x, thread u32& y, u32 turn) {
  x += y;
  y = (y << turn | y >> (32u - turn)) ^ x;
}

// Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
INLINE u64 threefry(u64 key, u64 counters) {
  const u32 keys[3] = {u32(key), u32(key >> 32), u32(key) ^ u32(key >> 32) ^ 0x1bd11bdau};
  u32 x = u32(counters) + keys[0];
  u32 y = u32(counters >> 32) + keys[1];
  UNROLL for (u32 group = 1; group <= 5; ++group) {
    const bool is_odd = group % 2 != 0;
    mix_words(x, y, is_odd ? 13 : 17);
    mix_words(x, y, is_odd ? 15 : 29);
    mix_words(x, y, is_odd ? 26 : 16);
    mix_words(x, y, is_odd ? 6 : 24);
    x += keys[group % 3];
    y += keys[(group + 1) % 3] + group;
  }
  return u64(x) | u64(y) << 32;
}
