// Serializes a tensor, a dict or any view of them into a message for another
// process. wire.proto defines the format, and docs/sending.md describes it.
//
// A message preserves keys and their order, batch sizes, dimension names,
// locks, lazy stacks, non-tensor values and read-only access. All functions
// here are thread-safe.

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

// Lets a kind of dict that this package does not know, such as an HDF5 one, be
// sent as a reference to its file. H5WireCodec() in persistent/h5_wire.h
// returns one.
struct WireCodec {
  // Identifies the codec in a message. Sender and receiver must use the same
  // name.
  std::string name;
  // Returns a reference to the dict, or nullopt if this codec does not handle
  // its kind.
  std::function<absl::StatusOr<std::optional<std::string>>(const TensorDict&)>
      encode;
  // Opens the dict that a reference names. Called only if the receiver has set
  // `allow_paths`.
  std::function<absl::StatusOr<TensorDict>(std::string_view)> decode;
};

struct SerializeOptions {
  // Whether to send the paths of mapped files instead of their bytes. The
  // receiver must see the same file system, and set `allow_paths`.
  bool files_by_path = false;
  // Codecs for dicts that can be sent by path. Used only with `files_by_path`,
  // which refuses an HDF5 dict unless H5WireCodec() is among them.
  std::vector<WireCodec> codecs;
};

// What a receiver allows. The defaults do not trust the sender.
struct DeserializeOptions {
  // Whether a message may make this process open files, even for writing.
  bool allow_paths = false;
  // Whether to map shared memory that is not sealed against shrinking. The
  // sender could shrink it, and so crash this process with SIGBUS.
  bool allow_unsealed = false;
  // Whether tensors that were sent by value arrive read-only, so that a write
  // fails instead of going unseen by the sender.
  bool read_only_copies = false;
  // Codecs for dicts that were sent by path. They must include the sender's.
  std::vector<WireCodec> codecs;
};

// Serializes `entry` by value, into a string of any length that an RPC or a
// queue can carry. A view takes only the space of its own elements, not that of
// its storage. Views that share elements still share them on arrival.
absl::StatusOr<std::string> Serialize(const Entry& entry,
                                      const SerializeOptions& options = {});

// Serializes all the bytes of `storage`, for DeserializeStorage().
absl::StatusOr<std::string> Serialize(const Storage& storage,
                                      const SerializeOptions& options = {});

// Rebuilds an entry from the result of Serialize(). `bytes` need not be
// trusted. Returns DataLoss if they are malformed, and PermissionDenied if they
// need something that `options` does not allow. Messages have no checksum, so a
// changed element goes unnoticed.
absl::StatusOr<Entry> Deserialize(std::string_view bytes,
                                  const DeserializeOptions& options = {});

// Rebuilds a storage from the result of Serialize(). `bytes` need not be
// trusted. Returns DataLoss if they are malformed, and PermissionDenied if they
// need something that `options` does not allow.
absl::StatusOr<Storage> DeserializeStorage(
    std::string_view bytes, const DeserializeOptions& options = {});

// A message that refers to shared memory, for a transport that can pass file
// descriptors. Channel, in parallel/channel.h, is such a transport.
struct WireMessage {
  std::string bytes;
  // The shared-memory regions that `bytes` refers to. They must be delivered in
  // this order.
  std::vector<Handler> handlers;
};

// Serializes `entry` without copying data that is in shared memory or a mapped
// file, so that both sides see each other's writes to it. An HDF5 dict is
// refused unless `codecs` has H5WireCodec(). All other data, including
// copy-on-write data, is copied. Files go by path, so the receiver must set
// `allow_paths` for them.
absl::StatusOr<WireMessage> SerializeByReference(
    const Entry& entry, absl::Span<const WireCodec> codecs = {});

// Rebuilds an entry from the result of SerializeByReference(), mapping the
// regions and files that it refers to. Returns DataLoss if the message is
// malformed, and PermissionDenied if it needs something that `options` does not
// allow.
absl::StatusOr<Entry> Deserialize(const WireMessage& message,
                                  const DeserializeOptions& options = {});

}  // namespace tdict

#endif  // TDICT_SERIALIZATION_WIRE_H_
