#include "tdict/python/binding/frameworks.h"

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>

#include "absl/base/no_destructor.h"
#include "absl/status/statusor.h"

namespace tdict::python {
namespace {

std::map<const std::byte*, WeakStorage>& Remembered() {
  static absl::NoDestructor<std::map<const std::byte*, WeakStorage>> storages;
  return *storages;
}

}  // namespace

Torch& TorchInUse() {
  static Torch torch;
  return torch;
}

void RememberStorage(const Storage& storage) {
  static size_t prune_at = 0;
  if (Remembered().size() >= prune_at) {
    std::erase_if(Remembered(),
                  [](const auto& item) { return item.second.expired(); });
    prune_at = 2 * Remembered().size() + 64;
  }
  Remembered().insert_or_assign(storage.data(), WeakStorage(storage));
}

std::optional<Tensor> InRememberedStorage(const Tensor& tensor) {
  for (auto after = Remembered().upper_bound(tensor.data());
       after != Remembered().begin();) {
    const std::optional<Storage> storage = std::prev(after)->second.Lock();
    if (!storage) {
      Remembered().erase(std::prev(after));
      continue;
    }
    const auto offset =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data()) -
                             reinterpret_cast<uintptr_t>(storage->data()));
    if (offset >= storage->size()) break;
    const absl::StatusOr<Tensor> view = Tensor::FromStorage(
        *storage, tensor.dtype(), tensor.shape(), offset, tensor.strides());
    if (!view.ok()) break;
    return tensor.access() == Access::kReadOnly ? view->AsReadOnly() : *view;
  }
  return std::nullopt;
}

nb::object Helper(const char* name) {
  return nb::module_::import_("tdict._convert").attr(name);
}

}  // namespace tdict::python
