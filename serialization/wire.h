// Turns a tensor, a dict or any view of them into bytes that another process
// can turn back. The format is in wire.proto, and docs/sending.md describes it.
//
// Keys and their order, batch sizes, names, locks, lazy stacks, non-tensor
// values and read-only access all arrive as they were. Thread-safe.

#ifndef TDICT_SERIALIZATION_WIRE_H_
#define TDICT_SERIALIZATION_WIRE_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/memmap/handler.h"
#include "tdict/tensordict/tensordict.h"

namespace tdict {

// Lets dicts of a further backend travel as a reference to their file.
// //persistent:h5_wire supplies one.
struct WireCodec {
  // The same at the sender and the receiver.
  std::string name;
  // Gives nothing for a dict of another backend.
  std::function<absl::StatusOr<std::optional<std::string>>(const TensorDict&)>
      encode;
  // Runs only at a receiver that allows paths.
  std::function<absl::StatusOr<TensorDict>(std::string_view)> decode;
};

struct SerializeOptions {
  // Whether data in files is named by path in place of being copied, for a
  // receiver that sees the same file system.
  bool files_by_path = false;
  // Used for data that goes by path.
  std::vector<WireCodec> codecs;
};

struct DeserializeOptions {
  // Whether the sender may have this process open files, also for writing.
  bool allow_paths = false;
  // Whether to map a descriptor that the sender could shrink, and so crash this
  // process with SIGBUS.
  bool allow_unsealed = false;
  // Whether tensors that came by value are read-only, so that a write which the
  // sender would never see fails.
  bool read_only_copies = false;
  std::vector<WireCodec> codecs;
};

// By value, in bytes of any length that fit any RPC or queue. The size follows
// the view, not its storage, and views that share elements still do on arrival.
absl::StatusOr<std::string> Serialize(const Entry& entry,
                                      const SerializeOptions& options = {});
absl::StatusOr<std::string> Serialize(const Storage& storage,
                                      const SerializeOptions& options = {});

// Trusts nothing in `bytes`. Returns DataLoss if they are damaged, and
// PermissionDenied if they ask for what `options` does not allow.
absl::StatusOr<Entry> Deserialize(std::string_view bytes,
                                  const DeserializeOptions& options = {});
absl::StatusOr<Storage> DeserializeStorage(
    std::string_view bytes, const DeserializeOptions& options = {});

// For a transport that can pass descriptors. //parallel:channel is one.
struct WireMessage {
  std::string bytes;
  // To be delivered in this order.
  std::vector<Handler> handlers;
};

// By reference: whatever is in a handler or a file stays there, and both sides
// see each other's writes. The rest, copy-on-write data included, is copied.
absl::StatusOr<WireMessage> SerializeByReference(
    const Entry& entry, absl::Span<const WireCodec> codecs = {});
absl::StatusOr<Entry> Deserialize(const WireMessage& message,
                                  const DeserializeOptions& options = {});

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_WIRE_H_
