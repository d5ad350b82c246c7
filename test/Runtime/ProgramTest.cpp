//===- ProgramTest.cpp - Compiled programs from C -------------------------===//

#include "World.h"

#include <span>

static thread_local size_t heapAllocations = 0;

// Everything that allocates, C++ included, comes through these.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
void *__libc_malloc(size_t);
void *__libc_calloc(size_t, size_t);
void *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
void *malloc(size_t bytes) noexcept {
  return ++heapAllocations, __libc_malloc(bytes);
}
void *calloc(size_t count, size_t bytes) noexcept {
  return ++heapAllocations, __libc_calloc(count, bytes);
}
void *realloc(void *data, size_t bytes) noexcept {
  return ++heapAllocations, __libc_realloc(data, bytes);
}
void *aligned_alloc(size_t alignment, size_t bytes) noexcept {
  return ++heapAllocations, __libc_memalign(alignment, bytes);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace {
class Programs : public OnSharedMemory {
protected:
  using Call = std::function<cclrt_status(cclrt_tensor, cclrt_tensor &)>;

  static void
  onEntry(const char *name,
          const std::function<void(cclrt_context *, int, Call)> &body) {
    cclrt_program *program = nullptr;
    const cclrt_entry *entry = nullptr;
    ASSERT_EQ(cclrt_program_load(CCL_TEST_PROGRAM, &program), CCLRT_OK)
        << cclrt_error_message();
    EXPECT_OK(cclrt_program_entry(program, name, &entry));
    onRanks(GetParam(), 2, [&](cclrt_context *context, int rank) {
      cclrt_instance *instance = nullptr;
      EXPECT_OK(cclrt_instance_create(context, program, nullptr, &instance));
      body(context, rank, [&](cclrt_tensor argument, cclrt_tensor &result) {
        return cclrt_call(instance, entry, &argument, 1, &result, 1);
      });
      cclrt_instance_destroy(instance);
    });
    cclrt_program_destroy(program);
  }
};
} // namespace
INSTANTIATE_TEST_SUITE_P(, Programs, CCL_SHARED_BACKENDS);

static constexpr int64_t kLength = 40000;

TEST_P(Programs, StaticShapesAllocateOnlyInTheFirstCall) {
  onEntry("static", [](cclrt_context *, int rank, const Call &call) {
    std::vector<float> x(kLength, 1), y(kLength);
    cclrt_tensor argument = {x.data(), CCLRT_F32, 1, &kLength},
                 result = {y.data(), CCLRT_F32, 1, &kLength};
    size_t atStart = heapAllocations;
    EXPECT_OK(call(argument, result));
    size_t afterFirst = heapAllocations;
    for (int repeat = 0; repeat < 50; ++repeat) {
      // The other rank then sleeps, and looks for a deadlock.
      if (rank == 0 && repeat == 0)
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
      EXPECT_OK(call(argument, result));
    }
    size_t atEnd = heapAllocations;
    EXPECT_GT(afterFirst, atStart);
    EXPECT_EQ(atEnd, afterFirst);
    EXPECT_THAT(x, testing::Each(1));
    EXPECT_THAT(y, testing::Each(16));
  });
}

TEST_P(Programs, DynamicResultsFromStridedArguments) {
  onEntry("dynamic", [](cclrt_context *context, int rank, const Call &call) {
    std::array<float, 3> x = {1, 2, 3};
    const int64_t length = rank + 1, stride = 2;
    cclrt_tensor result = {};
    EXPECT_OK(call({x.data(), CCLRT_F32, 1, &length, &stride}, result));
    EXPECT_THAT(std::span(static_cast<float *>(result.data), result.shape[0]),
                testing::ElementsAre(1, 1, 3));
    cclrt_release(context, CCLRT_CPU, result.data);
  });
}

TEST_P(Programs, AResultMayNotOverlapAnArgument) {
  onEntry("static", [](cclrt_context *, int, const Call &call) {
    std::vector<float> x(kLength);
    cclrt_tensor both = {x.data(), CCLRT_F32, 1, &kLength};
    EXPECT_FAILS(call(both, both), CCLRT_INVALID_ARGUMENT,
                 "expected buffers that do not overlap");
  });
}
