//===- StandIn.h - A pretend GPU ------------------------------------------===//
//
// Stand-ins for libcuda and libnccl check the nccl backend's calls and their
// arguments where there is no GPU. They run everything at once on the host, so
// they show nothing about a real device, its streams or its speed.
//
//===----------------------------------------------------------------------===//

#ifndef CCL_TEST_STANDIN_STANDIN_H
#define CCL_TEST_STANDIN_STANDIN_H

#include "Backends/Nccl/VendorApi.h"

#include <atomic>

namespace standin {

/// Ends the process, since the backend has broken a rule of the real library.
void require(bool holds, const char *rule);

/// The memory behind a device address, which itself faults if the host uses it.
char *resolve(const void *address, size_t bytes);

/// While set, no stream or event completes.
extern std::atomic<bool> isStalled;

} // namespace standin

#endif // CCL_TEST_STANDIN_STANDIN_H
