// Finds the pickle and the storages in both forms of a torch.save file.

#ifndef TDICT_SERIALIZATION_INTERNAL_PICKLE_TORCH_STORAGES_H_
#define TDICT_SERIALIZATION_INTERNAL_PICKLE_TORCH_STORAGES_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tdict/serialization/internal/pickle/pickle.h"
#include "tdict/serialization/internal/zip/zip.h"
#include "tdict/serialization/options.h"
#include "tdict/tensor/tensor.h"

namespace tdict::internal {

// Whether `bytes` start as the older form does, which is not a zip file.
bool LooksLikeOldTorchFile(std::string_view bytes);

// What a pickle says of a storage that it refers to.
struct StorageId {
  static absl::StatusOr<StorageId> Of(const Pickled& persistent);

  std::string_view key;
  DType dtype = DType::kUInt8;
  // In bytes. Very old files have storages that are parts of others.
  int64_t offset = 0;
  int64_t size = 0;
};

class TorchStorages {
 public:
  // Refuses read-write access, big-endian files and TorchScript.
  static absl::StatusOr<TorchStorages> Open(const std::filesystem::path& path,
                                            const OpenOptions& options);

  const Pickled& root() const { return pickle_.root(); }
  // The bytes that root() refers to.
  const Tensor& pickle_bytes() const { return pickle_bytes_; }
  // Null for the older form.
  ZipReader* zip() { return zip_ ? &*zip_ : nullptr; }
  // The name of the zip member that holds a storage.
  std::string MemberOf(std::string_view key) const {
    return absl::StrCat(folder_, "data/", key);
  }

  // The bytes of a storage, which may be at any address.
  absl::StatusOr<Tensor> Read(const StorageId& id);
  // Makes later reads of the storage give a copy, which is aligned.
  absl::Status Align(const StorageId& id);

 private:
  absl::Status ReadZip(const Storage& file, const OpenOptions& options);
  absl::Status ReadOldForm(const Storage& file);

  std::optional<ZipReader> zip_;
  std::string folder_;
  Tensor pickle_bytes_;
  Pickle pickle_;
  absl::flat_hash_map<std::string_view, Tensor> storages_;
};

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_PICKLE_TORCH_STORAGES_H_
