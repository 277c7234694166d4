// Any bytes are either refused, or give an entry that can be used and sent on.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/status/statusor.h"
#include "tdict/memmap/handler.h"
#include "tdict/serialization/wire.h"
#include "tdict/tensordict/tensordict.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // Paths stay off, so that no input can name a file of this machine.
  static const absl::NoDestructor<tdict::Handler> handler(
      tdict::Handler::Create(4096).value());
  const absl::StatusOr<tdict::Entry> entry =
      tdict::Deserialize(tdict::WireMessage{
          .bytes = std::string(reinterpret_cast<const char*>(data), size),
          .handlers = {*handler}});
  if (!entry.ok()) return 0;

  if (const auto* dict = entry->As<tdict::TensorDict>()) {
    if (dict->ToString().empty()) std::abort();
    dict->Index({0}).IgnoreError();
  }
  // This reads every element that came by value.
  const absl::StatusOr<tdict::WireMessage> again =
      tdict::SerializeByReference(*entry);
  if (again.ok() && !tdict::Deserialize(*again).ok()) std::abort();
  return 0;
}
