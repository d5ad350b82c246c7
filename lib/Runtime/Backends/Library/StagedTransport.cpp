//===- StagedTransport.cpp - Host data via a GPU --------------------------===//

#include "Backends/Library/LibraryTransport.h"

using namespace cclrt;

Call StagedTransport::upload(const Call &call, Completion &completion) {
  staged.assign(call.segments.begin(), call.segments.end());
  for (Segment &segment : staged) {
    auto borrow = [&](size_t bytes) {
      stats.copied_bytes += bytes;
      return completion.scratch.emplace_back(memory.borrow(bytes)).get();
    };
    if (size_t bytes = segment.from.bytes();
        bytes > 0 && !call.targets.empty()) {
      const char *host = std::exchange(segment.source, borrow(bytes));
      memory.upload(segment.source, host, bytes);
    }
    if (size_t bytes = segment.to.bytes(); bytes > 0 && !call.origins.empty()) {
      char *host = std::exchange(segment.destination, borrow(bytes));
      completion.downloads.push_back(
          {Block::dense(host, bytes),
           Block::dense(segment.destination, bytes)});
    }
  }
  Call onDevice = call;
  onDevice.segments = staged;
  return onDevice;
}

void StagedTransport::post(const Call &call, Completion &completion) {
  device.post(upload(call, completion), completion);
}

void StagedTransport::finish(const Call &call, Completion &completion) {
  device.finish(call, completion);
  // A download would wait too, but could not time out.
  device.synchronize();
  for (const auto &[to, from] : completion.downloads)
    memory.download(to.data, from.data, to.bytes());
  completion.downloads.clear();
  completion.scratch.clear();
}
