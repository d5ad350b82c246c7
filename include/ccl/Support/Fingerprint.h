//===- Fingerprint.h - A running 64-bit hash ------------------------------===//

#ifndef CCL_SUPPORT_FINGERPRINT_H
#define CCL_SUPPORT_FINGERPRINT_H

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

namespace cclrt {

/// Tells accidental differences apart; it does not resist an attacker.
class Fingerprint {
public:
  Fingerprint &add(uint64_t word) {
    // Both steps are bijections, so changing one word always changes the value.
    state = (state ^ word) * 0x9e3779b97f4a7c15;
    state ^= state >> 29;
    return *this;
  }
  Fingerprint &add(std::span<const int64_t> words) {
    for (int64_t word : words)
      add(word);
    return add(words.size());
  }
  Fingerprint &add(std::string_view text) {
    return add(std::hash<std::string_view>()(text));
  }
  uint64_t value() const { return state; }

private:
  uint64_t state = 0x243f6a8885a308d3;
};

} // namespace cclrt

#endif // CCL_SUPPORT_FINGERPRINT_H
