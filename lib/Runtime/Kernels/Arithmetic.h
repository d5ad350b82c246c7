//===- Arithmetic.h - What each reduction computes ------------------------===//
//
// The one definition of the reductions. It is freestanding and free of
// branches: the CPU kernels vectorise it and the GPU kernels include it.
//
//===----------------------------------------------------------------------===//

#ifndef CCL_LIB_RUNTIME_KERNELS_ARITHMETIC_H
#define CCL_LIB_RUNTIME_KERNELS_ARITHMETIC_H

#include "ccl-c/Types.h"

namespace cclrt {

/// A type that is worked on as it is stored.
template <typename T>
struct Native {
  using Stored = T;
  using Wide = T;
  static constexpr T widen(T value) { return value; }
  static constexpr T narrow(T value) { return value; }
};

constexpr uint32_t bitsOf(float value) {
  return __builtin_bit_cast(uint32_t, value);
}
constexpr float floatOf(uint32_t bits) {
  return __builtin_bit_cast(float, bits);
}

/// Drops `count` low bits, rounding to nearest and ties to even.
constexpr uint32_t roundOff(uint32_t bits, unsigned count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

struct Half {
  using Stored = _Float16;
  using Wide = float;
  static constexpr float widen(_Float16 value) { return value; }
  static constexpr _Float16 narrow(float value) {
    return static_cast<_Float16>(value);
  }
};

struct BrainFloat {
  using Stored = uint16_t;
  using Wide = float;
  static constexpr float widen(uint16_t bits) {
    return floatOf(uint32_t{bits} << 16);
  }
  /// A NaN must be the canonical one, which rounding cannot carry away.
  static constexpr uint16_t narrow(float value) {
    return roundOff(bitsOf(value), 16);
  }
};

template <unsigned MantissaBits, unsigned Bias, bool HasInfinity>
struct ByteFloat {
  using Stored = uint8_t;
  using Wide = float;

  static constexpr unsigned kDropped = 23 - MantissaBits;
  static constexpr uint32_t kRebias = (127 - Bias) << 23;
  static constexpr uint32_t kNaN = 0x7f;
  /// What a value too large becomes.
  static constexpr uint32_t kOverflow = HasInfinity ? 0x7c : kNaN;
  /// A float whose last bit is worth the smallest subnormal.
  static constexpr uint32_t kSubnormalScale = (128 - Bias + kDropped) << 23;

  static constexpr float widen(uint8_t bits) {
    uint32_t magnitude = bits & 0x7fU;
    uint32_t wide = (magnitude << kDropped) + kRebias;
    uint32_t subnormal =
        bitsOf(floatOf(kSubnormalScale + magnitude) - floatOf(kSubnormalScale));
    wide = magnitude < (1U << MantissaBits) ? subnormal : wide;
    wide = magnitude >= kOverflow ? 0x7fc00000 : wide;
    wide = HasInfinity && magnitude == kOverflow ? 0x7f800000 : wide;
    return floatOf(wide | (bits & 0x80U) << 24);
  }

  static constexpr uint8_t narrow(float value) {
    uint32_t wide = bitsOf(value) & 0x7fffffff;
    uint32_t bits = roundOff(wide - kRebias, kDropped);
    uint32_t subnormal =
        bitsOf(floatOf(wide) + floatOf(kSubnormalScale)) - kSubnormalScale;
    bits = wide < kRebias + (1U << 23) ? subnormal : bits;
    bits = bits > kOverflow ? kOverflow : bits;
    bits = wide > 0x7f800000 ? kNaN : bits;
    return bits | (bitsOf(value) >> 24 & 0x80);
  }
};

/// Which NaN an operation yields depends on the order of its operands, which
/// the vectoriser may choose. One NaN keeps the bits equal on all members.
template <typename Float>
constexpr Float canonicalize(Float value) {
  return __builtin_isnan(value) ? static_cast<Float>(__builtin_nanf(""))
                                : value;
}

// A reducer loads each member's element into an accumulator, combines them in
// group order, and stores the result. Only `avg` uses the divisor.

template <typename Format, cclrt_reduction Reduction>
struct FloatReducer {
  using Stored = typename Format::Stored;
  using Accumulator = typename Format::Wide;

  static constexpr Accumulator load(Stored value) {
    return Format::widen(value);
  }
  static constexpr Accumulator combine(Accumulator lhs, Accumulator rhs) {
    if constexpr (Reduction == CCLRT_PROD)
      return lhs * rhs;
    if constexpr (Reduction == CCLRT_MIN)
      return __builtin_elementwise_minimum(lhs, rhs);
    if constexpr (Reduction == CCLRT_MAX)
      return __builtin_elementwise_maximum(lhs, rhs);
    return lhs + rhs;
  }
  static constexpr Stored store(Accumulator value, int divisor) {
    if constexpr (Reduction == CCLRT_AVG)
      value /= static_cast<Accumulator>(divisor);
    return Format::narrow(canonicalize(value));
  }
};

template <typename Integer, cclrt_reduction Reduction>
struct IntegerReducer {
  using Stored = Integer;
  using Accumulator = Integer;

  static constexpr Integer load(Integer value) { return value; }
  static constexpr Integer combine(Integer lhs, Integer rhs) {
    if constexpr (Reduction == CCLRT_MIN)
      return lhs < rhs ? lhs : rhs;
    else if constexpr (Reduction == CCLRT_MAX)
      return lhs > rhs ? lhs : rhs;
    else // The others get unsigned types, whose arithmetic wraps.
      return Reduction == CCLRT_SUM    ? uint64_t{lhs} + rhs
             : Reduction == CCLRT_PROD ? uint64_t{lhs} * rhs
             : Reduction == CCLRT_AND  ? lhs & rhs
             : Reduction == CCLRT_OR   ? lhs | rhs
                                       : lhs ^ rhs;
  }
  static constexpr Integer store(Integer value, int) { return value; }
};

/// `Exact` holds any group's sum without loss. A double does so for 32 bits and
/// 2^20 members, and its quotient never rounds up to the next integer.
template <typename Integer, typename Exact>
struct IntegerAverage {
  using Stored = Integer;
  using Accumulator = Exact;

  static constexpr Exact load(Integer value) { return value; }
  static constexpr Exact combine(Exact lhs, Exact rhs) { return lhs + rhs; }
  static constexpr Integer store(Exact sum, int divisor) {
    return static_cast<Integer>(sum / divisor);
  }
};

template <typename Float, cclrt_reduction Reduction>
struct ComplexReducer {
  struct Stored {
    Float real, imag;
  };
  using Accumulator = Stored;
  using Part = FloatReducer<Native<Float>, Reduction>;

  static constexpr Stored load(Stored value) { return value; }
  static constexpr Stored combine(Stored lhs, Stored rhs) {
    if constexpr (Reduction == CCLRT_PROD)
      return {lhs.real * rhs.real - lhs.imag * rhs.imag,
              lhs.real * rhs.imag + lhs.imag * rhs.real};
    return {lhs.real + rhs.real, lhs.imag + rhs.imag};
  }
  static constexpr Stored store(Stored value, int divisor) {
    return {Part::store(value.real, divisor), Part::store(value.imag, divisor)};
  }
};

// The visitors call `visit` with the reducer for a type and a reduction that is
// defined on it. Reductions that agree bit for bit share a reducer.

template <typename Format, typename Visitor>
constexpr auto visitFloat(cclrt_reduction reduction, Visitor visit) {
  switch (reduction) {
  case CCLRT_PROD:
    return visit(FloatReducer<Format, CCLRT_PROD>());
  case CCLRT_MIN:
    return visit(FloatReducer<Format, CCLRT_MIN>());
  case CCLRT_MAX:
    return visit(FloatReducer<Format, CCLRT_MAX>());
  case CCLRT_AVG:
    return visit(FloatReducer<Format, CCLRT_AVG>());
  default:
    return visit(FloatReducer<Format, CCLRT_SUM>());
  }
}

template <typename Integer, typename Unsigned, typename Exact, typename Visitor>
constexpr auto visitInteger(cclrt_reduction reduction, Visitor visit) {
  switch (reduction) {
  case CCLRT_PROD:
    return visit(IntegerReducer<Unsigned, CCLRT_PROD>());
  case CCLRT_MIN:
    return visit(IntegerReducer<Integer, CCLRT_MIN>());
  case CCLRT_MAX:
    return visit(IntegerReducer<Integer, CCLRT_MAX>());
  case CCLRT_AVG:
    return visit(IntegerAverage<Integer, Exact>());
  case CCLRT_AND:
    return visit(IntegerReducer<Unsigned, CCLRT_AND>());
  case CCLRT_OR:
    return visit(IntegerReducer<Unsigned, CCLRT_OR>());
  case CCLRT_XOR:
    return visit(IntegerReducer<Unsigned, CCLRT_XOR>());
  default:
    return visit(IntegerReducer<Unsigned, CCLRT_SUM>());
  }
}

template <typename Float, typename Visitor>
constexpr auto visitComplex(cclrt_reduction reduction, Visitor visit) {
  switch (reduction) {
  case CCLRT_PROD:
    return visit(ComplexReducer<Float, CCLRT_PROD>());
  case CCLRT_AVG:
    return visit(ComplexReducer<Float, CCLRT_AVG>());
  default:
    return visit(ComplexReducer<Float, CCLRT_SUM>());
  }
}

template <typename Visitor>
constexpr auto visitReducer(cclrt_type type, cclrt_reduction reduction,
                            Visitor visit) {
  switch (type) {
  case CCLRT_I8:
    return visitInteger<int8_t, uint8_t, double>(reduction, visit);
  case CCLRT_I16:
    return visitInteger<int16_t, uint16_t, double>(reduction, visit);
  case CCLRT_I32:
    return visitInteger<int32_t, uint32_t, double>(reduction, visit);
  case CCLRT_I64:
    return visitInteger<int64_t, uint64_t, __int128>(reduction, visit);
  case CCLRT_BOOL:
  case CCLRT_U8:
    return visitInteger<uint8_t, uint8_t, double>(reduction, visit);
  case CCLRT_U16:
    return visitInteger<uint16_t, uint16_t, double>(reduction, visit);
  case CCLRT_U32:
    return visitInteger<uint32_t, uint32_t, double>(reduction, visit);
  case CCLRT_U64:
    return visitInteger<uint64_t, uint64_t, __int128>(reduction, visit);
  case CCLRT_F8E4M3FN:
    return visitFloat<ByteFloat<3, 7, false>>(reduction, visit);
  case CCLRT_F8E5M2:
    return visitFloat<ByteFloat<2, 15, true>>(reduction, visit);
  case CCLRT_F16:
    return visitFloat<Half>(reduction, visit);
  case CCLRT_BF16:
    return visitFloat<BrainFloat>(reduction, visit);
  case CCLRT_F32:
    return visitFloat<Native<float>>(reduction, visit);
  case CCLRT_F64:
    return visitFloat<Native<double>>(reduction, visit);
  case CCLRT_COMPLEX_F32:
    return visitComplex<float>(reduction, visit);
  default:
    return visitComplex<double>(reduction, visit);
  }
}

/// A reduction of equally spaced parts of one buffer.
struct Reduction {
  cclrt_type type;
  cclrt_reduction reduction;
  /// May be one of the parts.
  char *result;
  const char *firstPart;
  uint64_t partStride, count;
  int32_t parts, divisor;
};

} // namespace cclrt

#endif // CCL_LIB_RUNTIME_KERNELS_ARITHMETIC_H
