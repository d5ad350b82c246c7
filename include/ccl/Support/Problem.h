//===- Problem.h - The outcome of a shared check --------------------------===//

#ifndef CCL_SUPPORT_PROBLEM_H
#define CCL_SUPPORT_PROBLEM_H

#include <optional>
#include <string>

namespace cclrt {

/// What a check found wrong, as "expected ..., got ...", or nothing. The
/// compiler turns it into a diagnostic and the runtime into a status.
using Problem = std::optional<std::string>;

} // namespace cclrt

#endif // CCL_SUPPORT_PROBLEM_H
