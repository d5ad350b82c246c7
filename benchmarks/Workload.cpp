//===- Workload.cpp - Inputs and their right results ----------------------===//

#include "Workload.h"

#include "Kernels/Arithmetic.h"

using namespace bench;

/// Small enough for sums to be exact in every type.
static int valueAt(int rank, size_t call, size_t index) {
  return static_cast<int>(
      (static_cast<uint32_t>(index) * 5 + call + size_t{7} * rank) % 64);
}

/// Calls `visit` with the buffer's elements and the function that makes one.
template <typename Visit>
static auto withElements(cclrt_type type, const char *data, Visit visit) {
  auto *bytes = const_cast<char *>(data);
  if (type == CCLRT_F32)
    return visit(reinterpret_cast<float *>(bytes),
                 [](int value) { return static_cast<float>(value); });
  if (type == CCLRT_I32)
    return visit(reinterpret_cast<int32_t *>(bytes),
                 [](int value) { return value; });
  return visit(reinterpret_cast<uint16_t *>(bytes), [](int value) {
    return static_cast<uint16_t>(cclrt::bitsOf(static_cast<float>(value)) >>
                                 16);
  });
}

void Workload::fill(char *source, int rank, size_t call) const {
  if (rank != 0 && (info().flow == cclrt::Flow::RootToAll))
    return;
  size_t count = sourceBytes() / cclrt::bytesOf(type);
  withElements(type, source, [&](auto *elements, auto make) {
    auto first = static_cast<uint32_t>(valueAt(rank, call, 0));
    for (uint32_t index = 0; index < count; ++index)
      elements[index] = make(static_cast<int>((first + index * 5) % 64));
  });
}

bool Workload::isRight(const char *result, int rank, size_t call) const {
  if (rank != 0 && info().flow == cclrt::Flow::AllToRoot)
    return true;
  size_t length = elements() / rows / kRanks;
  int parts = info().splits && !info().joins ? 1 : kRanks;
  return withElements(type, result, [&](auto *elements, auto make) {
    bool allRight = true;
    for (size_t row = 0; row < rows; ++row) {
      for (int part = 0; part < parts; ++part) {
        size_t from = info().splits  ? (row * kRanks + rank) * length
                      : info().joins ? row * length
                                     : part * length;
        int origin = info().joins                            ? part
                     : info().flow == cclrt::Flow::RootToAll ? 0
                                                             : 1 - rank;
        for (size_t index = from; index < from + length; ++index)
          allRight &= *elements++ ==
                      make(valueAt(origin, call, index) +
                           (info().reduces ? valueAt(rank, call, index) : 0));
      }
    }
    return allRight;
  });
}
