//===- Limits.h - The stated limits ---------------------------------------===//
//
// Each is far above real use. docs/checks.md lists them for users.
//
//===----------------------------------------------------------------------===//

#ifndef CCL_SUPPORT_LIMITS_H
#define CCL_SUPPORT_LIMITS_H

#include <cstdint>

namespace cclrt {

inline constexpr int64_t kMaxRanks = 1 << 20;
inline constexpr int64_t kMaxSharedMemoryRanks = 1024;
/// Distinct partitions of the world in one context.
inline constexpr int64_t kMaxPartitions = 1024;
inline constexpr int64_t kMaxDimensions = 64;
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 48;
/// Of trees, and of file headers.
inline constexpr int64_t kMaxNesting = 256;
/// Of brackets in the text of a program.
inline constexpr int64_t kMaxBracketNesting = 512;
inline constexpr int64_t kMaxTreeNodes = 1 << 22;
inline constexpr int64_t kMaxHeaderBytes = 100'000'000;

} // namespace cclrt

#endif // CCL_SUPPORT_LIMITS_H
