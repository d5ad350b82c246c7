//===- Transport.h - What a backend provides ------------------------------===//

#ifndef CCL_LIB_RUNTIME_TRANSPORT_H
#define CCL_LIB_RUNTIME_TRANSPORT_H

#include "Call.h"
#include "Error.h"
#include "Memory.h"

#include <functional>
#include <optional>

namespace cclrt {

/// What remains to do once a call's data has moved, in this order.
struct Completion {
  /// A library's handles for transfers under way.
  std::vector<void *> handles;
  std::vector<Reduction> divisions;
  std::vector<Copy> unpacking;
  /// From the device to the host.
  std::vector<Copy> downloads;
  std::vector<Lease> scratch;
  /// A send or a receive, kept while it waits in a queue.
  Call message;
};

enum class Blocking : bool { No, Yes };

/// Moves the data of calls. Whatever it throws, it has let go of the buffers.
class Transport {
public:
  virtual ~Transport() = default;

  /// All ranks add the same groups in the same order. `call` stands for the
  /// step in messages and gives it a time-out.
  virtual void addGroup(const Group &group, const Call &call) = 0;

  /// Issues a collective. It may block even when it need not.
  virtual void run(const Call &call, Completion &completion,
                   Blocking blocking) = 0;

  /// Queues a send or a receive. `flush` issues the queue, so that all of it
  /// progresses together.
  virtual void post(const Call &call, Completion &completion) = 0;
  virtual void flush(Blocking blocking) = 0;

  /// Completes an issued call, unless the transport left nothing to do.
  virtual void finish(const Call &, Completion &) {}

  /// Waits for a device.
  virtual void synchronize() {}

  /// Stops transfers under way, after this rank has failed with `error`.
  virtual void cancel(const Error &) {}
};

/// Finds out whether ranks agree on a call before a library moves its data.
class Checker {
public:
  virtual ~Checker() = default;

  virtual void addGroup(const Group &group, const Call &call) = 0;

  /// Returns once all members have made a collective with this fingerprint.
  virtual void agree(const Call &call, cclrt_device device) = 0;

  /// The same for sends and receives, in two steps. `isBatched` says that the
  /// rank waits for several at once.
  virtual void announce(const Call &call, bool isBatched) = 0;
  virtual void confirm() = 0;

  /// Names a function to call while a check waits. It moves a library's
  /// transfers along, and returns whether there are any.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): overriders keep it.
  virtual void whileWaiting(std::function<bool()>) {}

  /// Checks what could not be checked before.
  virtual void synchronize(const Call &) {}

  /// Tells the other ranks that this one has failed.
  virtual void reportFailure(const Error &error) = 0;

  // Any thread may call these, to learn why a library call does not return.

  /// Another rank's failure or death.
  virtual std::optional<Error> findPeerFailure() { return std::nullopt; }
  /// Lets the other ranks know where this one is stuck, or with no text, that
  /// it has moved on.
  virtual void publishActivity(std::string_view) {}
  /// Sentences on where the other ranks are, each after "; ".
  virtual std::string describePeers() { return {}; }
};

/// The parts of one rank's context that depend on the backend. Later members
/// refer to earlier ones.
struct Backend {
  int rank = 0, size = 1;
  /// Libraries and mappings that must outlive the rest.
  std::vector<std::shared_ptr<void>> resources;
  std::unique_ptr<Memory> hostMemory;
  std::unique_ptr<DeviceMemory> deviceMemory;
  std::shared_ptr<Checker> checker;
  std::shared_ptr<Transport> deviceTransport, hostTransport;
  /// Whether `hostTransport` checks each call in its own handshake.
  bool hostChecksItself = false;
};

/// Joins the world that `config` describes.
void connect(Backend &backend, const cclrt_config &config, cclrt_stats &stats);

} // namespace cclrt

#endif // CCL_LIB_RUNTIME_TRANSPORT_H
