#include "tdict/serialization/wire.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/serialization/internal/wire/wire_decoder.h"
#include "tdict/serialization/internal/wire/wire_encoder.h"
#include "tdict/serialization/internal/wire/wire_frame.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"

namespace tdict {

using internal::Frame;
using internal::References;

absl::StatusOr<std::string> Serialize(const Entry& entry,
                                      const SerializeOptions& options) {
  TDICT_ASSIGN_OR_RETURN(
      const Frame frame,
      internal::EncodeFrame(
          entry, options.files_by_path ? References::kPaths : References::kNone,
          options.codecs));
  return frame.ToString();
}

absl::StatusOr<std::string> Serialize(const Storage& storage,
                                      const SerializeOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const Tensor bytes, internal::AsByteTensor(storage));
  return Serialize(bytes, options);
}

absl::StatusOr<Entry> Deserialize(std::string_view bytes,
                                  const DeserializeOptions& options) {
  return internal::DecodeFrame({.bytes = internal::BytesOf(bytes)}, options);
}

absl::StatusOr<Storage> DeserializeStorage(std::string_view bytes,
                                           const DeserializeOptions& options) {
  return internal::ExpectStorage(Deserialize(bytes, options));
}

absl::StatusOr<WireMessage> SerializeByReference(
    const Entry& entry, absl::Span<const WireCodec> codecs) {
  TDICT_ASSIGN_OR_RETURN(
      Frame frame,
      internal::EncodeFrame(entry, References::kDescriptors, codecs));
  TDICT_ASSIGN_OR_RETURN(std::string bytes, frame.ToString());
  return WireMessage{.bytes = std::move(bytes),
                     .handlers = std::move(frame.handlers)};
}

absl::StatusOr<Entry> Deserialize(const WireMessage& message,
                                  const DeserializeOptions& options) {
  return internal::DecodeFrame(
      {.bytes = internal::BytesOf(message.bytes), .handlers = message.handlers},
      options);
}

}  // namespace tdict
