#include "tdict/serialization/safetensors.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/files/path_lock.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/blob.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/common/ledger.h"
#include "tdict/serialization/internal/common/meter.h"
#include "tdict/serialization/internal/common/opening.h"
#include "tdict/serialization/internal/common/saving.h"
#include "tdict/serialization/internal/common/stored_file.h"
#include "tdict/serialization/internal/flat/flat_format.h"
#include "tdict/serialization/internal/flat/python_structure.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/limits.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/tree/array.h"
#include "tdict/tensordict/internal/tree/outline.h"

namespace tdict {
namespace {

using internal::Annotate;
using internal::DataLoss;
using internal::Ledger;
using internal::Node;
using internal::Printable;
using internal::Quote;
using internal::StoredFile;

constexpr std::string_view kFormat = "safetensors";
constexpr std::string_view kMetadata = "__metadata__";
constexpr std::string_view kStructure = "tdict";
constexpr std::string_view kChecksums = "tdict.crc32c";
constexpr std::string_view kHeaderChecksum = "tdict.header_crc32c";
constexpr std::string_view kFramework = "format";
constexpr std::string_view kPyTorch = "pt";
constexpr int64_t kLengthSize = 8;
// The format's own limit.
constexpr int64_t kLongestHeader = 100'000'000;

constexpr auto kDTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"BOOL", DType::kBool},
    {"U8", DType::kUInt8},
    {"U16", DType::kUInt16},
    {"U32", DType::kUInt32},
    {"U64", DType::kUInt64},
    {"I8", DType::kInt8},
    {"I16", DType::kInt16},
    {"I32", DType::kInt32},
    {"I64", DType::kInt64},
    {"F8_E4M3", DType::kFloat8E4M3FN},
    {"F8_E5M2", DType::kFloat8E5M2},
    {"F16", DType::kFloat16},
    {"BF16", DType::kBFloat16},
    {"F32", DType::kFloat32},
    {"F64", DType::kFloat64},
    {"C64", DType::kComplex64},
});

// Empty if the format lacks the dtype.
std::string_view SpellDType(DType dtype) {
  for (const auto& [name, known] : kDTypes) {
    if (known == dtype) return name;
  }
  return "";
}

std::optional<DType> FindDType(std::string_view spelled) {
  for (const auto& [name, dtype] : kDTypes) {
    if (name == spelled) return dtype;
  }
  return std::nullopt;
}

// Whether a member of the metadata says something about the data, and is not
// what a writer adds for its own purposes.
bool IsAttribute(std::string_view name, const Value& value) {
  const auto* text = value.As<std::string>();
  return text != nullptr && internal::IsUtf8(name) && internal::IsUtf8(*text) &&
         internal::CheckAttributeName(name).ok() && name != kStructure &&
         name != internal::kPythonStructure &&
         !(name == kFramework && *text == kPyTorch);
}

// What the header's checksum is of: the name, dtype and shape of each tensor,
// sorted, and then Python's structure.
class HeaderSummary {
 public:
  void Add(std::string_view name, std::string_view dtype, const Shape& shape) {
    lines_.push_back(
        absl::StrCat(name, " ", dtype, " ", absl::StrJoin(shape, ","), "\n"));
  }
  std::string Text(std::string_view python_structure) {
    std::ranges::sort(lines_);
    return absl::StrCat(absl::StrJoin(lines_, ""), python_structure);
  }

 private:
  std::vector<std::string> lines_;
};

// What to take from a file.
struct Reading {
  bool ledgers = false;
  // Whether each tensor is a StandIn().
  bool stand_ins = false;
};

// One file, with its header read.
struct Shard {
  StoredFile stored;
  Node flat;
  Value metadata = Value::Object();
  Reading reading;
  Ledger ledger;
  Ledger header_ledger;
  HeaderSummary summary;
  std::string summary_text;

  // Empty if there is none.
  std::string_view Metadata(std::string_view name) const {
    return internal::ReadString(metadata.Find(name), "").value_or("");
  }
  std::string_view structure() const { return Metadata(kStructure); }

  absl::Status ReadTensor(const std::string& name, const Value& json,
                          int64_t data_offset,
                          std::vector<internal::Region>& regions,
                          int64_t& claimed) {
    TDICT_ASSIGN_OR_RETURN(const std::string_view spelled,
                           internal::ReadString(json.Find("dtype"), "dtype"));
    const std::optional<DType> dtype = FindDType(spelled);
    TDICT_ASSIGN_OR_RETURN(const Shape shape,
                           internal::ReadShape(json.Find("shape"), "shape"));
    TDICT_ASSIGN_OR_RETURN(
        const Value::List* offsets,
        internal::ReadList(json.Find("data_offsets"), "data_offsets"));
    if (offsets->size() != 2) return DataLoss("data_offsets is not a pair");
    TDICT_ASSIGN_OR_RETURN(
        const int64_t begin,
        internal::ReadInteger(&offsets->front(), "an offset"));
    TDICT_ASSIGN_OR_RETURN(
        const int64_t end,
        internal::ReadInteger(&offsets->back(), "an offset"));
    const int64_t available = stored.storage.size() - data_offset;
    if (begin < 0 || end < begin || end > available)
      return DataLoss("it lies at bytes ", begin, " to ", end,
                      ", but there are ", available,
                      "; the file was cut short");
    if (dtype && end - begin != internal::Product(shape) * ElementSize(*dtype))
      return DataLoss(end - begin, " bytes cannot be ",
                      internal::TypeString(*dtype, shape));
    if (claimed += end - begin; claimed > available)
      return DataLoss("the tensors overlap: they claim more than the ",
                      available, " bytes of data");
    regions.push_back({name, data_offset + begin, data_offset + end});
    if (reading.ledgers) summary.Add(name, spelled, shape);
    Node& node = flat.children.emplace_back(
        Node{.kind = Node::Kind::kTensor, .name = name});
    TDICT_ASSIGN_OR_RETURN(
        Tensor tensor,
        dtype && reading.stand_ins
            ? internal::StandIn(*dtype, shape)
            : internal::TensorAt(stored.storage, dtype.value_or(DType::kUInt8),
                                 dtype ? shape : Shape{end - begin},
                                 data_offset + begin));
    if (dtype) {
      node.array = internal::Array(std::move(tensor));
    } else {
      internal::MakeOpaque(
          node, absl::StrCat("tensor of ", spelled, ShapeToString(shape)),
          tensor);
    }
    return absl::OkStatus();
  }

  // Tells `its_ledger` where the metadata string `name` is in the file.
  void Locate(std::string_view header, std::string_view name,
              Ledger& its_ledger) const {
    const std::string opening = absl::StrCat("\"", name, "\":\"");
    const size_t at = header.find(opening);
    if (const std::string_view text = Metadata(name);
        at != std::string_view::npos &&
        header.substr(at + opening.size()).starts_with(text)) {
      its_ledger.Locate(stored.storage,
                        kLengthSize + static_cast<int64_t>(at + opening.size()),
                        std::ssize(text));
    }
  }

  // Checksums are in the order of the names, which another writer cannot
  // disturb.
  void FillLedger(std::string_view header,
                  std::vector<internal::Region> regions) {
    Locate(header, kChecksums, ledger);
    Locate(header, kHeaderChecksum, header_ledger);
    summary_text = summary.Text(Metadata(internal::kPythonStructure));
    header_ledger.Add({}, internal::BytesOf(summary_text));
    std::sort(regions.begin(), regions.end(),
              [](const auto& a, const auto& b) { return a.name < b.name; });
    const absl::flat_hash_map<std::string, Key> keys =
        internal::FlatKeys(structure());
    for (const auto& [name, begin, end] : regions)
      ledger.Add(keys.contains(name) ? keys.at(name) : Key(name),
                 stored.storage.bytes().subspan(begin, end - begin));
    if (!structure().empty()) ledger.Add({}, internal::BytesOf(structure()));
  }

  absl::Status Read() {
    const std::string_view bytes = internal::TextOf(stored.storage.bytes());
    const int64_t length = std::ssize(bytes) < kLengthSize
                               ? -1
                               : internal::LoadLittleEndian<int64_t>(bytes, 0);
    if (length < 0 || length > std::ssize(bytes) - kLengthSize)
      return DataLoss(
          "its header does not fit: it was cut short, or is not a safetensors "
          "file");
    const std::string_view header = bytes.substr(kLengthSize, length);
    TDICT_ASSIGN_OR_RETURN(const Value json,
                           Annotate(internal::ParseJson(header), "its header"));
    TDICT_ASSIGN_OR_RETURN(const Value::Object* members,
                           internal::ReadObject(&json, "its header"));
    std::vector<internal::Region> regions;
    int64_t claimed = 0;
    for (const auto& [name, member] : *members) {
      if (name != kMetadata) {
        if (const absl::Status status = ReadTensor(
                name, member, kLengthSize + length, regions, claimed);
            !status.ok())
          return Annotate(status, Quote(name));
      } else if (member.As<Value::Object>() != nullptr) {
        metadata = member;
      }
    }
    if (reading.ledgers) FillLedger(header, regions);
    return internal::CheckDisjoint(std::move(regions));
  }
};

// The shards of a checkpoint, or the one file. Their ledgers refer to their
// metadata, so they stay put.
struct Checkpoint {
  std::deque<Shard> shards;
  Value index;

  absl::Status AddShard(StoredFile stored, Reading reading) {
    Shard& shard = shards.emplace_back(
        Shard{.stored = std::move(stored), .reading = reading});
    return Annotate(shard.Read(), Printable(shard.stored.file.path()));
  }

  // Calls `visit` with each shard, while its file is open.
  absl::Status Open(const std::filesystem::path& path,
                    const OpenOptions& options, Reading reading,
                    absl::FunctionRef<absl::Status(Shard&)> visit) {
    const auto add = [&](const std::filesystem::path& shard_path) {
      TDICT_ASSIGN_OR_RETURN(StoredFile stored,
                             StoredFile::Open(shard_path, options));
      TDICT_RETURN_IF_ERROR(AddShard(std::move(stored), reading));
      TDICT_RETURN_IF_ERROR(visit(shards.back()));
      return shards.back().stored.file.Close();
    };
    TDICT_ASSIGN_OR_RETURN(const StoredFile first, StoredFile::Open(path, {}));
    // The length that starts a safetensors file has zero bytes, and JSON has
    // none.
    const std::string_view text = internal::TextOf(first.storage.bytes());
    if (absl::StrContains(text.substr(0, kLengthSize), '\0')) return add(path);
    const std::string name = Printable(first.file.path());
    TDICT_ASSIGN_OR_RETURN(
        index, Annotate(internal::ParseJson(text), name,
                        " is neither a safetensors file nor an index"));
    TDICT_ASSIGN_OR_RETURN(
        const Value::Object* files,
        Annotate(internal::ReadObject(index.Find("weight_map"), "weight_map"),
                 name));
    absl::flat_hash_set<std::string_view> opened;
    for (const auto& [key, value] : *files) {
      TDICT_ASSIGN_OR_RETURN(
          const std::string_view file,
          Annotate(internal::ReadString(&value, Quote(key)), name));
      if (file.starts_with('/') ||
          absl::StrContains(absl::StrCat("/", file, "/"), "/../"))
        return DataLoss(name, ": the shard ", Quote(file),
                        " is outside its directory");
      if (!opened.insert(file).second) continue;
      const absl::Status status = add(path.parent_path() / file);
      TDICT_RETURN_IF_ERROR(
          absl::IsNotFound(status)
              ? DataLoss(name, ": the shard ", Quote(file), " is missing")
              : status);
    }
    return absl::OkStatus();
  }

  // The dict, with the metadata strings as attributes.
  absl::StatusOr<Node> Join() {
    TDICT_ASSIGN_OR_RETURN(Node root, JoinTensors());
    // Where shards disagree, the first has the last word.
    for (auto shard = shards.rbegin(); shard != shards.rend(); ++shard) {
      for (const auto& [name, value] : *shard->metadata.As<Value::Object>()) {
        if (IsAttribute(name, value))
          internal::PutAttribute(root.attributes, {name, value});
      }
    }
    return root;
  }

  absl::StatusOr<Node> JoinTensors() {
    if (Shard* only = index.is_null() ? &shards.front() : nullptr) {
      return only->structure().empty()
                 ? internal::ReadPythonStructure(
                       std::move(only->flat),
                       only->Metadata(internal::kPythonStructure))
                 : internal::Unflatten(std::move(only->flat),
                                       only->structure());
    }
    Node root;
    absl::flat_hash_set<std::string> found;
    for (Shard& shard : shards) {
      for (Node& tensor : shard.flat.children)
        found.insert(root.children.emplace_back(std::move(tensor)).name);
    }
    for (const auto& [key, file] :
         *index.Find("weight_map")->As<Value::Object>()) {
      if (!found.contains(key))
        return DataLoss(Quote(key), " is missing from the shard ", file);
    }
    return root;
  }
};

absl::Status CanHold(std::string_view name, DType dtype) {
  if (name == kMetadata)
    return internal::Invalid("the format reserves this name");
  return SpellDType(dtype).empty()
             ? internal::Invalid("the format has no ", dtype)
             : absl::OkStatus();
}

absl::StatusOr<TensorDict> OpenCheckpoint(const std::filesystem::path& path,
                                          const OpenOptions& options,
                                          bool stand_ins) {
  const bool writing = options.access == Access::kReadWrite;
  Checkpoint checkpoint;
  TDICT_RETURN_IF_ERROR(checkpoint.Open(
      path, options, {.ledgers = writing, .stand_ins = stand_ins},
      [&](Shard& shard) {
        return writing ? shard.ledger.MarkStale(shard.stored.file)
                       : absl::OkStatus();
      }));
  TDICT_ASSIGN_OR_RETURN(Node root,
                         Annotate(checkpoint.Join(), Printable(path.native())));
  return Annotate(internal::FinishOpening(std::move(root), options),
                  Printable(path.native()));
}

}  // namespace

absl::StatusOr<TensorDict> OpenSafetensors(const std::filesystem::path& path,
                                           const OpenOptions& options) {
  return OpenCheckpoint(path, options, /*stand_ins=*/false);
}

absl::StatusOr<TensorDict> internal::DescribeSafetensors(
    const std::filesystem::path& path) {
  return OpenCheckpoint(path, {}, /*stand_ins=*/true);
}

absl::Status SaveSafetensors(const TensorDict& dict,
                             const std::filesystem::path& path,
                             const SaveOptions& options) {
  TDICT_RETURN_IF_ERROR(internal::CheckUncompressed(options, kFormat));
  TDICT_ASSIGN_OR_RETURN(const Node root, internal::OutlineToSave(dict));
  TDICT_ASSIGN_OR_RETURN(internal::Flattened flat,
                         internal::Flatten(root, kFormat, CanHold));
  auto& tensors = flat.tensors;
  // The format allows no padding, so only this order aligns every tensor.
  std::stable_sort(
      tensors.begin(), tensors.end(), [](const auto& a, const auto& b) {
        return ElementSize(a.second.dtype()) > ElementSize(b.second.dtype());
      });

  std::vector<uint32_t> checksums(
      tensors.size() + 1, internal::Crc32c(internal::BytesOf(flat.structure)));
  const std::string placeholder = Ledger::Text(false, checksums);
  TDICT_ASSIGN_OR_RETURN(const std::string python_structure,
                         internal::WritePythonStructure(root));
  HeaderSummary summary;
  for (const auto& [name, array] : tensors)
    summary.Add(name, SpellDType(array.dtype()), array.shape());
  const uint32_t header_checksum =
      internal::Crc32c(internal::BytesOf(summary.Text(python_structure)));
  internal::JsonWriter json;
  json.BeginObject()
      .Name(kMetadata)
      .BeginObject()
      .Name(kChecksums)
      .String(placeholder)
      .Name(kHeaderChecksum)
      .String(Ledger::Text(options.checksums, {header_checksum}))
      .Name(kStructure)
      .String(flat.structure);
  // The structure has all attributes, but other programs look for them here.
  bool has_framework = false;
  for (const auto& attribute : root.attributes) {
    if (!IsAttribute(attribute->name, attribute->value)) continue;
    json.Name(attribute->name).Any(attribute->value);
    has_framework |= attribute->name == kFramework;
  }
  if (!has_framework) json.Name(kFramework).String(kPyTorch);
  if (!python_structure.empty())
    json.Name(internal::kPythonStructure).String(python_structure);
  json.EndObject();
  std::vector<internal::Blob> blobs;
  int64_t end = 0;
  for (const auto& [name, array] : tensors) {
    blobs.emplace_back(array).offset = end;
    json.Name(name)
        .BeginObject()
        .Name("dtype")
        .String(SpellDType(array.dtype()))
        .Name("shape")
        .Integers(array.shape());
    json.Name("data_offsets").Integers({end, end + array.nbytes()}).EndObject();
    end += array.nbytes();
  }
  TDICT_ASSIGN_OR_RETURN(std::string text, json.EndObject().Finish());
  const int64_t data_offset = internal::RoundUp(kLengthSize + std::ssize(text),
                                                internal::kLeafAlignment);
  if (data_offset > kLongestHeader)
    return internal::Exhausted("the header would have ", data_offset,
                               " bytes; safetensors allows ", kLongestHeader);
  text.resize(data_offset - kLengthSize, ' ');
  for (internal::Blob& blob : blobs) blob.offset += data_offset;

  return internal::SaveFile(path, options, [&](const internal::File& file) {
    TDICT_RETURN_IF_ERROR(file.Reserve(data_offset + end));
    internal::Meter meter(&options.progress, end);
    TDICT_RETURN_IF_ERROR(internal::WriteBlobs(file, absl::MakeSpan(blobs),
                                               options.checksums, meter));
    std::vector<size_t> by_name(tensors.size());
    std::iota(by_name.begin(), by_name.end(), 0);
    std::sort(by_name.begin(), by_name.end(), [&](size_t a, size_t b) {
      return tensors[a].first < tensors[b].first;
    });
    for (size_t i = 0; i < by_name.size(); ++i)
      checksums[i] = blobs[by_name[i]].crc32c;
    text.replace(text.find(placeholder), placeholder.size(),
                 Ledger::Text(options.checksums, checksums));
    std::string header;
    internal::AppendLittleEndian<int64_t>(header, std::ssize(text));
    return file.WriteAt(0, internal::BytesOf(header + text));
  });
}

absl::StatusOr<Value> ReadSafetensorsMetadata(
    const std::filesystem::path& path) {
  Value::Object strings;
  absl::flat_hash_set<std::string> seen = {std::string(kStructure),
                                           std::string(kChecksums),
                                           std::string(kHeaderChecksum)};
  TDICT_RETURN_IF_ERROR(
      Checkpoint().Open(path, {}, {.stand_ins = true}, [&](Shard& shard) {
        if (!shard.structure().empty())
          seen.emplace(internal::kPythonStructure);
        for (const auto& member : *shard.metadata.As<Value::Object>()) {
          if (seen.insert(member.first).second) strings.push_back(member);
        }
        return absl::OkStatus();
      }));
  return Value(std::move(strings));
}

absl::StatusOr<Verification> VerifySafetensors(
    const std::filesystem::path& path) {
  Verification result;
  Checkpoint checkpoint;
  TDICT_RETURN_IF_ERROR(checkpoint.Open(
      path, {}, {.ledgers = true, .stand_ins = true}, [&](Shard& shard) {
        Verification part = shard.ledger.Verify();
        if (!shard.header_ledger.Verify().differing.empty() &&
            std::ranges::count(part.differing, Key()) == 0)
          part.differing.emplace_back();
        result.differing.insert(result.differing.end(), part.differing.begin(),
                                part.differing.end());
        result.unchecked.insert(result.unchecked.end(), part.unchecked.begin(),
                                part.unchecked.end());
        return absl::OkStatus();
      }));
  return internal::Conclude(std::move(result), checkpoint.Join(),
                            path.native());
}

absl::Status SealSafetensors(const std::filesystem::path& path) {
  const auto turn = internal::PathLock::TakeIfPossible(path);
  return Checkpoint().Open(
      path, {.access = Access::kReadWrite},
      {.ledgers = true, .stand_ins = true}, [](Shard& shard) {
        TDICT_RETURN_IF_ERROR(shard.ledger.Seal(shard.stored.file));
        return shard.Metadata(kHeaderChecksum).empty()
                   ? absl::OkStatus()
                   : shard.header_ledger.Seal(shard.stored.file);
      });
}

absl::Status internal::CheckSafetensorsHolds(const TensorDict& dict) {
  TDICT_ASSIGN_OR_RETURN(const Node root, OutlineToSave(dict));
  return Flatten(root, kFormat, CanHold).status();
}

}  // namespace tdict
