//===- HostReduce.cpp - Vectorised reductions -----------------------------===//
//
// Highway compiles these loops once per instruction set and picks one at run
// time. The loops stay scalar in form so that Arithmetic.h serves the GPU too.
//
//===----------------------------------------------------------------------===//

#include "Kernels/Arithmetic.h"
#include "Kernels/HostKernels.h"
#include "ccl/Support/ElementType.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "Kernels/HostReduce.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cclrt::HWY_NAMESPACE {
namespace {

template <typename T>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  T value;
};

template <typename Reducer>
void reduce(char *result, const char *const *sources, int parts, int divisor,
            size_t count) {
  using Element = Unaligned<typename Reducer::Stored>;
  auto source = [&](int part) {
    return reinterpret_cast<const Element *>(sources[part]);
  };
  auto *out = reinterpret_cast<Element *>(result);
  const Element *first = source(0);

  if (parts == 2) {
    const Element *second = source(1);
    // The result is a source or apart from both, so iterations are independent.
#pragma clang loop vectorize(assume_safety)
    for (size_t i = 0; i < count; ++i)
      out[i].value =
          Reducer::store(Reducer::combine(Reducer::load(first[i].value),
                                          Reducer::load(second[i].value)),
                         divisor);
    return;
  }

  constexpr size_t kTile = 512;
  HWY_ALIGN typename Reducer::Accumulator tile[kTile];
  for (size_t begin = 0; begin < count; begin += kTile) {
    size_t length = std::min(kTile, count - begin);
    for (size_t i = 0; i < length; ++i)
      tile[i] = Reducer::load(first[begin + i].value);
    for (int part = 1; part < parts; ++part) {
      const Element *next = source(part) + begin;
      for (size_t i = 0; i < length; ++i)
        tile[i] = Reducer::combine(tile[i], Reducer::load(next[i].value));
    }
    for (size_t i = 0; i < length; ++i)
      out[begin + i].value = Reducer::store(tile[i], divisor);
  }
}

ReduceKernel selectKernel(cclrt_type type, cclrt_reduction reduction) {
  return visitReducer(type, reduction, [](auto reducer) -> ReduceKernel {
    return reduce<decltype(reducer)>;
  });
}

} // namespace
} // namespace cclrt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cclrt {

HWY_EXPORT(selectKernel);

ReduceKernel findReduceKernel(cclrt_type type, cclrt_reduction reduction) {
  static const auto kernels = [] {
    std::array<std::array<ReduceKernel, kReductionNames.size()>, kTypes.size()>
        table = {};
    for (size_t row = 0; row < table.size(); ++row)
      for (size_t column = 0; column < table[row].size(); ++column)
        table[row][column] = HWY_DYNAMIC_DISPATCH(selectKernel)(
            static_cast<cclrt_type>(row), static_cast<cclrt_reduction>(column));
    return table;
  }();
  return kernels[type][reduction];
}

} // namespace cclrt
#endif
