//===- Cuda.cpp - A stand-in for the CUDA driver --------------------------===//

#include "Kernels/DeviceKernels.h"
#include "StandIn.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string_view>

using namespace cclrt;
using namespace cclrt::vendor;
using standin::require;

static constexpr DevicePointer kDeviceBit = 1ULL << 62;

static std::mutex mutex;
/// The size of each allocation, by its address.
static std::map<DevicePointer, size_t, std::greater<>> allocations;
static thread_local int currentContexts = 0;
static char context, copyKernel, reduceKernel;

std::atomic<bool> standin::isStalled;

void standin::require(bool holds, const char *rule) {
  if (holds)
    return;
  std::fprintf(stderr, "stand-in: expected %s\n", rule);
  std::abort();
}

static char *resolve(DevicePointer address, size_t bytes) {
  require(currentContexts > 0, "a current context");
  std::scoped_lock lock(mutex);
  auto found = allocations.lower_bound(address);
  require(bytes == 0 || (found != allocations.end() &&
                         address + bytes <= found->first + found->second),
          "a range inside one device allocation");
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<char *>(address & ~kDeviceBit);
}

char *standin::resolve(const void *address, size_t bytes) {
  return ::resolve(reinterpret_cast<DevicePointer>(address), bytes);
}

static Result inContext() {
  require(currentContexts > 0, "a current context");
  return kSuccess;
}

static Result create(Handle *handle) {
  *handle = new char;
  return inContext();
}

static Result destroy(Handle handle) {
  delete static_cast<char *>(handle);
  return inContext();
}

static Result query() {
  return standin::isStalled ? kCudaNotReady : inContext();
}

static void resolveBlock(Block &block) {
  standin::resolve(block.at(block.bytes() - 1), 1);
  block.data = standin::resolve(block.data, block.rowBytes);
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
#define CCL_DECLARE_SYMBOL(name, symbol, ...) Result symbol(__VA_ARGS__);
CCL_CUDA_FUNCTIONS(CCL_DECLARE_SYMBOL)

Result cuInit(unsigned) { return kSuccess; }
Result cuGetErrorString(Result, const char **text) {
  return *text = "stand-in error", kSuccess;
}
Result cuDeviceGetCount(int *count) {
  const char *given = std::getenv("STAND_IN_GPUS");
  return *count = given ? given[0] - '0' : 1, kSuccess;
}
Result cuDeviceGet(int *device, int index) { return *device = index, kSuccess; }
Result cuDeviceGetUuid_v2(Uuid *uuid, int device) {
  return uuid->fill(static_cast<char>(device)), kSuccess;
}
Result cuDevicePrimaryCtxRetain(Handle *handle, int) {
  return *handle = &context, kSuccess;
}
Result cuDevicePrimaryCtxRelease_v2(int) { return kSuccess; }
Result cuCtxPushCurrent_v2(Handle) { return ++currentContexts, kSuccess; }
Result cuCtxPopCurrent_v2(Handle *) {
  return inContext(), --currentContexts, kSuccess;
}

Result cuMemAlloc_v2(DevicePointer *address, size_t bytes) {
  void *data = std::aligned_alloc(64, bytes);
  if (!data)
    return kCudaOutOfMemory;
  std::memset(data, 0xa5, bytes);
  std::scoped_lock lock(mutex);
  allocations[ *address = reinterpret_cast<DevicePointer>(data) | kDeviceBit] =
      bytes;
  return inContext();
}
Result cuMemFree_v2(DevicePointer address) {
  char *data = resolve(address, 1);
  std::scoped_lock lock(mutex);
  require(allocations.erase(address) == 1, "the start of an allocation");
  std::free(data);
  return kSuccess;
}
Result cuMemcpyHtoDAsync_v2(DevicePointer to, const void *from, size_t bytes,
                            Handle) {
  return std::memcpy(resolve(to, bytes), from, bytes), kSuccess;
}
Result cuMemcpyDtoHAsync_v2(void *to, DevicePointer from, size_t bytes,
                            Handle) {
  return std::memcpy(to, resolve(from, bytes), bytes), kSuccess;
}
Result cuMemcpyDtoDAsync_v2(DevicePointer to, DevicePointer from, size_t bytes,
                            Handle) {
  return std::memcpy(resolve(to, bytes), resolve(from, bytes), bytes), kSuccess;
}
Result cuMemsetD8Async(DevicePointer to, unsigned char value, size_t bytes,
                       Handle) {
  return std::memset(resolve(to, bytes), value, bytes), kSuccess;
}

Result cuStreamCreate(Handle *stream, unsigned) { return create(stream); }
Result cuStreamDestroy_v2(Handle stream) { return destroy(stream); }
Result cuStreamQuery(Handle) { return query(); }
Result cuStreamSynchronize(Handle) {
  require(!standin::isStalled, "no unbounded wait for a stream that is stuck");
  return inContext();
}
Result cuStreamIsCapturing(Handle, int *status) {
  return *status = 0, inContext();
}
Result cuThreadExchangeStreamCaptureMode(int *) { return kSuccess; }
Result cuStreamWaitEvent(Handle, Handle, unsigned) { return inContext(); }
Result cuEventCreate(Handle *event, unsigned) { return create(event); }
Result cuEventDestroy_v2(Handle event) { return destroy(event); }
Result cuEventRecord(Handle, Handle) { return inContext(); }
Result cuEventQuery(Handle) { return query(); }

Result cuModuleLoadData(Handle *module, const void *text) {
  return *module = const_cast<void *>(text), inContext();
}
Result cuModuleUnload(Handle) { return inContext(); }
Result cuModuleGetFunction(Handle *kernel, Handle module, const char *name) {
  require(std::strstr(static_cast<const char *>(module), name),
          "a kernel of the module");
  return *kernel =
             std::string_view(name) == "cclCopy" ? &copyKernel : &reduceKernel,
         kSuccess;
}

/// Runs the kernels' own code, on a few threads in turn.
Result cuLaunchKernel(Handle kernel, unsigned blocks, unsigned rows, unsigned,
                      unsigned, unsigned, unsigned, unsigned, Handle,
                      void **parameters, void **) {
  constexpr uint64_t kThreads = 3;
  require(blocks > 0 && rows > 0, "a grid that is not empty");
  if (kernel == &copyKernel) {
    for (unsigned row = 0; row < rows; ++row) {
      Copy copy = static_cast<CopyBatch *>(parameters[0])->copies[row];
      resolveBlock(copy.to);
      resolveBlock(copy.from);
      for (uint64_t thread = 0; thread < kThreads; ++thread)
        copyOnDevice(copy, thread, kThreads);
    }
    return kSuccess;
  }
  Reduction job = *static_cast<Reduction *>(parameters[0]);
  size_t size = visitReducer(job.type, job.reduction, [](auto reducer) {
    return sizeof(typename decltype(reducer)::Stored);
  });
  job.result = standin::resolve(job.result, job.count * size);
  job.firstPart = standin::resolve(
      job.firstPart, (job.parts - 1) * job.partStride + job.count * size);
  for (uint64_t thread = 0; thread < kThreads; ++thread)
    reduceOnDevice(job, thread, kThreads);
  return kSuccess;
}
}
// NOLINTEND(readability-identifier-naming)
