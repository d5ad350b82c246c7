//===- FileDescriptor.h - An owned file descriptor ------------------------===//

#ifndef CCL_LIB_RUNTIME_BACKENDS_FILEDESCRIPTOR_H
#define CCL_LIB_RUNTIME_BACKENDS_FILEDESCRIPTOR_H

#include <unistd.h>
#include <utility>

namespace cclrt {

class FileDescriptor {
public:
  explicit FileDescriptor(int number = -1) : number(number) {}
  FileDescriptor(FileDescriptor &&other) noexcept
      : number(std::exchange(other.number, -1)) {}
  ~FileDescriptor() {
    if (number >= 0)
      close(number);
  }
  int get() const { return number; }

private:
  int number;
};

} // namespace cclrt

#endif // CCL_LIB_RUNTIME_BACKENDS_FILEDESCRIPTOR_H
