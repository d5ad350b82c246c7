//===- Library.h - What NCCL and MPI provide ------------------------------===//

#ifndef CCL_LIB_RUNTIME_BACKENDS_LIBRARY_LIBRARY_H
#define CCL_LIB_RUNTIME_BACKENDS_LIBRARY_LIBRARY_H

#include "Transport.h"

namespace cclrt {

/// Bytes for, or from, one other member of the call's group.
struct Message {
  const Call *call;
  Completion *completion;
  bool isSend;
  int position;
  char *data;
  size_t bytes;
};

/// A communication library, reduced to collectives on one contiguous buffer and
/// to messages. A call that does not block leaves handles in its completion.
class Library {
public:
  virtual ~Library() = default;

  virtual void addGroup(const Group &group, const Call &call) = 0;

  /// Whether the library has this reduction and gets it right. It is never
  /// asked for an average.
  virtual bool reduces(cclrt_type type, cclrt_reduction reduction) const = 0;

  /// Whether `run` also moves pieces that have several rows.
  virtual bool movesRows(const Call &) const { return false; }

  /// Runs a call with one segment, one row and even pieces, or returns false if
  /// the library has no such collective. All members decide alike. The smaller
  /// buffer may be the larger one's slot.
  virtual bool run(const Call &call, Completion &completion,
                   Blocking blocking) = 0;

  /// Issues messages, none of them empty, so that they progress together.
  virtual void exchange(std::span<const Message> messages,
                        Blocking blocking) = 0;

  /// Waits for the completion's handles and removes them.
  virtual void wait(const Call &call, Completion &completion) = 0;

  virtual void synchronize() {}
  virtual void cancel(const Error &error) = 0;
};

} // namespace cclrt

#endif // CCL_LIB_RUNTIME_BACKENDS_LIBRARY_LIBRARY_H
