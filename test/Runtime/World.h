//===- World.h - Ranks for tests ------------------------------------------===//

#ifndef CCL_TEST_RUNTIME_WORLD_H
#define CCL_TEST_RUNTIME_WORLD_H

#include "ccl-c/Runtime.h"

#include <functional>
#include <gmock/gmock.h>
#include <thread>
#include <vector>

#define EXPECT_OK(call) EXPECT_EQ(call, CCLRT_OK) << cclrt_error_message()
#define EXPECT_FAILS(call, status, text)                                       \
  do {                                                                         \
    EXPECT_EQ(call, status);                                                   \
    EXPECT_THAT(cclrt_error_message(), testing::HasSubstr(text));              \
  } while (false)

inline void onThreads(int count, const std::function<void(int)> &body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int rank = 0; rank < count; ++rank)
    threads.emplace_back(body, rank);
}

/// Runs each rank on a thread. That serves the `processes` backend too, whose
/// ranks then still map the shared memory apart and treat their own as private.
inline void onRanks(cclrt_backend backend, int size,
                    const std::function<void(cclrt_context *, int)> &body,
                    const cclrt_allocator *allocator = nullptr) {
  cclrt_world_id id;
  EXPECT_OK(cclrt_world_id_create(&id));
  onThreads(size, [&](int rank) {
    cclrt_config config = {.struct_size = sizeof(config),
                           .backend = backend,
                           .id = &id,
                           .rank = rank,
                           .size = size,
                           .timeout = 60,
                           .allocator = allocator};
    cclrt_context *context = nullptr;
    ASSERT_EQ(cclrt_context_create(&config, &context), CCLRT_OK)
        << cclrt_error_message();
    body(context, rank);
    cclrt_context_destroy(context);
  });
}

inline cclrt_op opOf(cclrt_kind kind, int64_t root = 0) {
  return {.struct_size = sizeof(cclrt_op), .kind = kind, .root = root};
}

class OnSharedMemory : public testing::TestWithParam<cclrt_backend> {};

// ThreadSanitizer cannot tell that two mappings of one file are the same
// memory.
#if __has_feature(thread_sanitizer)
#define CCL_SHARED_BACKENDS testing::Values(CCLRT_THREADS)
#else
#define CCL_SHARED_BACKENDS testing::Values(CCLRT_THREADS, CCLRT_PROCESSES)
#endif

#endif // CCL_TEST_RUNTIME_WORLD_H
