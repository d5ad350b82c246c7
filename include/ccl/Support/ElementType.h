//===- ElementType.h - Element types and reductions -----------------------===//

#ifndef CCL_SUPPORT_ELEMENTTYPE_H
#define CCL_SUPPORT_ELEMENTTYPE_H

#include "ccl-c/Types.h"

#include <array>
#include <cstddef>
#include <string_view>

namespace cclrt {

enum class TypeFamily : uint8_t { Bool, Signed, Unsigned, Float, Complex };

struct TypeInfo {
  /// As MLIR spells it.
  std::string_view name;
  size_t bytes;
  TypeFamily family;
};

/// Indexed by cclrt_type.
inline constexpr std::array<TypeInfo, 17> kTypes = {{
    {"i1", 1, TypeFamily::Bool},
    {"i8", 1, TypeFamily::Signed},
    {"i16", 2, TypeFamily::Signed},
    {"i32", 4, TypeFamily::Signed},
    {"i64", 8, TypeFamily::Signed},
    {"ui8", 1, TypeFamily::Unsigned},
    {"ui16", 2, TypeFamily::Unsigned},
    {"ui32", 4, TypeFamily::Unsigned},
    {"ui64", 8, TypeFamily::Unsigned},
    {"f8E4M3FN", 1, TypeFamily::Float},
    {"f8E5M2", 1, TypeFamily::Float},
    {"f16", 2, TypeFamily::Float},
    {"bf16", 2, TypeFamily::Float},
    {"f32", 4, TypeFamily::Float},
    {"f64", 8, TypeFamily::Float},
    {"complex<f32>", 8, TypeFamily::Complex},
    {"complex<f64>", 16, TypeFamily::Complex},
}};

/// Indexed by cclrt_reduction.
inline constexpr std::array<std::string_view, 8> kReductionNames = {
    "sum", "prod", "min", "max", "avg", "and", "or", "xor"};

constexpr size_t bytesOf(cclrt_type type) { return kTypes[type].bytes; }
constexpr std::string_view nameOf(cclrt_type type) { return kTypes[type].name; }
constexpr std::string_view nameOf(cclrt_reduction reduction) {
  return kReductionNames[reduction];
}

constexpr bool isDefinedOn(cclrt_reduction reduction, cclrt_type type) {
  bool isBitwise = reduction >= CCLRT_AND;
  switch (kTypes[type].family) {
  case TypeFamily::Bool:
    return isBitwise;
  case TypeFamily::Float:
    return !isBitwise;
  case TypeFamily::Complex:
    return !isBitwise && reduction != CCLRT_MIN && reduction != CCLRT_MAX;
  default:
    return true;
  }
}

} // namespace cclrt

#endif // CCL_SUPPORT_ELEMENTTYPE_H
