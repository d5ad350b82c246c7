//===- SharedHeap.cpp - Buffers that peers can read -----------------------===//

#include "Backends/Shm/ShmTransport.h"

#include <sys/mman.h>

using namespace cclrt;
using namespace cclrt::shm;

SharedHeap::SharedHeap(std::span<char> region, const cclrt_allocator *allocator,
                       cclrt_stats &stats)
    : HostMemory(allocator, stats), region(region),
      gaps{{region.data(), region.size()}} {}

char *SharedHeap::allocateFromSystem(size_t bytes) {
  auto gap = std::ranges::find_if(
      gaps, [&](const auto &entry) { return entry.second >= bytes; });
  if (gap == gaps.end())
    return HostMemory::allocateFromSystem(bytes);
  auto [data, length] = *gap;
  gaps.erase(gap);
  if (length > bytes)
    gaps[data + bytes] = length - bytes;
  return data;
}

void SharedHeap::releaseToSystem(char *data, size_t bytes) {
  auto offset =
      reinterpret_cast<size_t>(data) - reinterpret_cast<size_t>(region.data());
  if (offset >= region.size())
    return HostMemory::releaseToSystem(data, bytes);

  // Like malloc, keep the pages of all but large buffers for their next use.
  constexpr size_t kMinReturnedBytes = 32 << 20, kPage = 64 << 10;
  if (bytes >= kMinReturnedBytes) {
    size_t begin = alignUp(offset, kPage),
           end = (offset + bytes) / kPage * kPage;
    madvise(region.data() + begin, end - begin, MADV_REMOVE);
  }

  auto gap = gaps.emplace(data, bytes).first;
  auto mergeWithNext = [&](auto left) {
    auto right = std::next(left);
    if (right == gaps.end() || left->first + left->second != right->first)
      return;
    left->second += right->second;
    gaps.erase(right);
  };
  mergeWithNext(gap);
  if (gap != gaps.begin())
    mergeWithNext(std::prev(gap));
}
