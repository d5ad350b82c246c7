//===- Memory.cpp - Address spaces and their scratch pools ----------------===//

#include "Memory.h"

#include "Error.h"
#include "Kernels/HostKernels.h"
#include "ccl/Support/Limits.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <sys/mman.h>

using namespace cclrt;

void ReturnToPool::operator()(char *data) const { memory->giveBack(data); }

char *Memory::allocate(size_t bytes) {
  char *data = nullptr;
  size_t padded = alignUp(std::max<size_t>(bytes, 1), kCacheLine);
  if (bytes <= kMaxTensorBytes)
    data = allocator.allocate ? static_cast<char *>(allocator.allocate(
                                    allocator.user, device, padded))
                              : allocateFromSystem(padded);
  if (!data)
    fail(CCLRT_OUT_OF_MEMORY, "cannot allocate {} bytes of {} memory", bytes,
         device == CCLRT_CPU ? "host" : "device");
  sizes[data] = padded;
  ++stats.allocations;
  return data;
}

void Memory::free(char *data, size_t bytes) {
  if (allocator.allocate)
    allocator.release(allocator.user, device, data);
  else
    releaseToSystem(data, bytes);
}

void Memory::release(void *data) {
  if (auto entry = sizes.extract(static_cast<char *>(data)))
    free(entry.key(), entry.mapped());
}

void Memory::releaseAll() {
  for (auto [data, bytes] : sizes)
    free(data, bytes);
  sizes.clear();
}

Lease Memory::borrow(size_t bytes) {
  // Sizes round up to powers of two, so a job that keeps growing leaves behind
  // at most as much again as it uses.
  size_t sizeClass = std::bit_width(
      std::clamp<size_t>(bytes, kCacheLine, 2 * kMaxTensorBytes) - 1);
  std::vector<char *> &buffers = idle[sizeClass];
  if (buffers.empty()) {
    // Room for every buffer of the class keeps giveBack from allocating.
    if (++pooledCount[sizeClass] > buffers.capacity())
      buffers.reserve(2 * pooledCount[sizeClass]);
    return {allocate(size_t{1} << sizeClass), {this}};
  }
  Lease lease(buffers.back(), {this});
  buffers.pop_back();
  return lease;
}

void Memory::giveBack(char *data) {
  idle[std::countr_zero(sizes.find(data)->second)].push_back(data);
}

void Memory::stage(std::span<const Copy> copies) {
  for (const Copy &staged : copies)
    stats.copied_bytes += staged.to.bytes();
  copy(copies);
}

void HostMemory::copy(std::span<const Copy> copies) {
  for (const Copy &copy : copies)
    copyBlock(copy.to, copy.from);
}

void HostMemory::zero(char *data, size_t bytes) { std::memset(data, 0, bytes); }

void HostMemory::reduce(const Reduction &job) {
  sources.resize(job.parts);
  for (int part = 0; part < job.parts; ++part)
    sources[part] = job.firstPart + part * job.partStride;
  findReduceKernel(job.type, job.reduction)(job.result, sources.data(),
                                            job.parts, job.divisor, job.count);
}

char *HostMemory::allocateFromSystem(size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  size_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  void *data = std::aligned_alloc(alignment, alignUp(bytes, alignment));
  if (data && alignment == kHugePage)
    madvise(data, bytes, MADV_HUGEPAGE);
  return static_cast<char *>(data);
}

void HostMemory::releaseToSystem(char *data, size_t) { std::free(data); }
