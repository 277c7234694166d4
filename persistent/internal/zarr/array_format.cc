#include "tdict/persistent/internal/zarr/array_format.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "tdict/base/internal/bytes.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/serialization/internal/common/json.h"
#include "tdict/serialization/internal/npy/npy_header.h"
#include "tdict/tensor/internal/tensor_access.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensor/tensor.h"

namespace tdict::internal::zarr {
namespace {

constexpr auto kCodecs = std::to_array<std::pair<std::string_view, Codec>>({
    {"blosc", Codec::kBlosc},
    {"zstd", Codec::kZstd},
    {"zlib", Codec::kZlib},
    {"gzip", Codec::kGzip},
    {"crc32c", Codec::kCrc32c},
    {"shuffle", Codec::kShuffle},
    {"fletcher32", Codec::kFletcher32},
});

absl::Status Unknown(std::string_view what, std::string_view name) {
  return Unimplemented("Zarr array with the ", what, " ", Quote(name));
}

// Empty if `value` is not a string.
std::string_view TextAt(const Value* value) {
  return ReadString(value, "").value_or("");
}

// An extension of version 3 is its name, or an object with its name.
std::string_view NameOf(const Value* extension) {
  return TextAt(extension != nullptr && extension->Find("name") != nullptr
                    ? extension->Find("name")
                    : extension);
}

const Value* SettingOf(const Value* extension, std::string_view name) {
  const Value* settings =
      extension != nullptr ? extension->Find("configuration") : nullptr;
  return settings != nullptr ? settings->Find(name) : nullptr;
}

// `item_size` is a setting of the shuffle.
absl::Status AddCodec(std::string_view name, const Value* item_size,
                      Chunking& chunking) {
  const auto* known =
      std::ranges::find(kCodecs, absl::StripPrefix(name, "numcodecs."),
                        &std::pair<std::string_view, Codec>::first);
  if (known == kCodecs.end()) return Unknown("codec", name);
  const Codec codec = known->second;
  if (!IsBuiltIn(codec))
    return Unimplemented("Zarr array in ", name,
                         ", which tdict was built without");
  const auto compresses = [](Codec each) { return each < Codec::kShuffle; };
  if (std::ranges::count(chunking.codecs, codec) > 0 ||
      (compresses(codec) && std::ranges::any_of(chunking.codecs, compresses)))
    return Unknown("second codec", name);
  if (codec == Codec::kShuffle)
    chunking.shuffled_size =
        std::max<int64_t>(ReadInteger(item_size, "").value_or(4), 1);
  chunking.codecs.push_back(codec);
  return absl::OkStatus();
}

void MakeBigEndian(ArrayFormat& format) {
  format.chunking.word_size = ElementAlignment(format.dtype);
  if (format.chunking.word_size > 1)
    format.chunking.codecs.push_back(Codec::kBigEndian);
}

// A real number of `dtype`, as its bytes.
absl::StatusOr<std::string> ReadNumber(const Value& json, DType dtype) {
  const std::string_view text = TextAt(&json);
  uint64_t bits = 0;
  double special = 0;
  std::optional<Scalar> number;
  if (text.starts_with("0x") && absl::SimpleHexAtoi(text, &bits))
    return std::string(reinterpret_cast<const char*>(&bits),
                       ElementSize(dtype));
  if (json.is_null()) number = 0;
  if (const auto* flag = json.As<bool>()) number = *flag;
  if (const auto* integer = json.As<int64_t>()) number = *integer;
  if (const auto* real = json.As<double>()) number = *real;
  if (const auto* big = json.As<Value::BigInteger>()) {
    if (absl::SimpleAtod(big->digits, &special)) number = special;
    if (absl::SimpleAtoi(big->digits, &bits)) number = bits;
  }
  // "NaN", "Infinity" or "-Infinity".
  if (absl::SimpleAtod(text, &special)) number = special;
  if (!number) return DataLoss("the fill value is ", json);
  TDICT_ASSIGN_OR_RETURN(
      const Tensor one,
      AsDataLoss(Annotate(Tensor::Full(dtype, {}, *number), "the fill value")));
  return std::string(TextOf(BytesOf(one)));
}

absl::StatusOr<std::string> ReadFill(const Value* json, DType dtype) {
  if (json == nullptr || json->is_null())
    return std::string(ElementSize(dtype), '\0');
  if (!IsComplex(dtype)) return ReadNumber(*json, dtype);
  const auto* list = json->As<Value::List>();
  Value::List parts = list != nullptr ? *list : Value::List(1, *json);
  parts.resize(2);
  const DType real =
      dtype == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
  TDICT_ASSIGN_OR_RETURN(const std::string first, ReadNumber(parts[0], real));
  TDICT_ASSIGN_OR_RETURN(const std::string second, ReadNumber(parts[1], real));
  return first + second;
}

absl::StatusOr<Shape> ReadChunkShape(const Value* json,
                                     const ArrayFormat& format) {
  TDICT_ASSIGN_OR_RETURN(Shape chunk, ReadShape(json, "the shape of a chunk"));
  // zarr-python can give an empty array empty chunks.
  if (Product(format.shape) == 0) std::ranges::replace(chunk, 0, 1);
  if (chunk.size() != format.shape.size() || std::ranges::count(chunk, 0) > 0)
    return DataLoss("an array of shape ", ShapeToString(format.shape),
                    " cannot have chunks of ", ShapeToString(chunk));
  TDICT_RETURN_IF_ERROR(
      AsDataLoss(CountBytes(DType::kComplex128, chunk).status()));
  return chunk;
}

// What both versions have. `format` has its dtype.
absl::Status ReadCommon(const Value& json, const Value* chunk_shape,
                        std::string_view separator, ArrayFormat& format) {
  TDICT_ASSIGN_OR_RETURN(format.shape, ReadShape(json.Find("shape"), "shape"));
  TDICT_RETURN_IF_ERROR(
      AsDataLoss(CountBytes(format.dtype, format.shape).status()));
  TDICT_ASSIGN_OR_RETURN(format.file_shape,
                         ReadChunkShape(chunk_shape, format));
  TDICT_ASSIGN_OR_RETURN(format.fill,
                         ReadFill(json.Find("fill_value"), format.dtype));
  format.chunking = {.shape = format.file_shape,
                     .item_size = ElementSize(format.dtype)};
  format.order.resize(format.shape.size());
  std::iota(format.order.begin(), format.order.end(), 0);
  format.separator = format.has_prefix ? '/' : '.';
  if (separator == "/" || separator == ".") {
    format.separator = separator[0];
  } else if (!separator.empty()) {
    return Unknown("separator", separator);
  }
  return absl::OkStatus();
}

absl::Status Transpose(const Value* json, ArrayFormat& format) {
  std::vector<int> order = format.order;
  // Early writers of version 3 used the letters of version 2.
  if (const std::string_view letter = TextAt(json);
      letter == "C" || letter == "F") {
    if (letter == "F") std::ranges::reverse(format.order);
    return absl::OkStatus();
  }
  TDICT_ASSIGN_OR_RETURN(const std::vector<int64_t> given,
                         ReadIntegers(json, "order"));
  if (given.size() != order.size() ||
      !std::ranges::is_permutation(given, order))
    return DataLoss("the order ", *json,
                    " is not a permutation of the dimensions");
  for (size_t i = 0; i < order.size(); ++i) format.order[i] = order[given[i]];
  return absl::OkStatus();
}

absl::Status ReadCodecs(const Value* json, ArrayFormat& format);

absl::Status ReadSharding(const Value& codec, ArrayFormat& format) {
  TDICT_ASSIGN_OR_RETURN(
      format.chunking.shape,
      ReadChunkShape(SettingOf(&codec, "chunk_shape"), format));
  for (size_t d = 0; d < format.shape.size(); ++d) {
    if (format.file_shape[d] % format.chunking.shape[d] != 0)
      return DataLoss("its chunks do not divide its shards");
  }
  format.index = {.is_at_end =
                      TextAt(SettingOf(&codec, "index_location")) != "start"};
  TDICT_ASSIGN_OR_RETURN(
      const Value::List* codecs,
      ReadList(SettingOf(&codec, "index_codecs"), "index_codecs"));
  for (const Value& each : *codecs) {
    if (NameOf(&each) == "bytes" && TextAt(SettingOf(&each, "endian")) != "big")
      continue;
    if (NameOf(&each) != "crc32c" ||
        std::exchange(format.index->has_crc32c, true))
      return Unknown("index codec", NameOf(&each));
  }
  return ReadCodecs(SettingOf(&codec, "codecs"), format);
}

absl::Status ReadCodecs(const Value* json, ArrayFormat& format) {
  TDICT_ASSIGN_OR_RETURN(const Value::List* codecs, ReadList(json, "codecs"));
  if (codecs->size() == 1 && NameOf(codecs->data()) == "sharding_indexed" &&
      !format.index)
    return ReadSharding(codecs->front(), format);
  bool has_bytes = false;
  for (const Value& codec : *codecs) {
    const std::string_view name = NameOf(&codec);
    if (has_bytes) {
      TDICT_RETURN_IF_ERROR(
          AddCodec(name, SettingOf(&codec, "elementsize"), format.chunking));
    } else if (name == "transpose") {
      TDICT_RETURN_IF_ERROR(Transpose(SettingOf(&codec, "order"), format));
    } else if (name == "bytes") {
      has_bytes = true;
      if (TextAt(SettingOf(&codec, "endian")) == "big") MakeBigEndian(format);
    } else {
      return Unknown("codec", name);
    }
  }
  return has_bytes ? absl::OkStatus() : DataLoss("its codecs lack \"bytes\"");
}

absl::StatusOr<DType> ReadDataType(std::string_view name) {
  // A time is a count of its unit.
  if (name == "numpy.datetime64" || name == "numpy.timedelta64")
    return DType::kInt64;
  absl::StatusOr<DType> dtype = ParseDType(name);
  if (!dtype.ok() || Carrier(*dtype) != *dtype || *dtype == DType::kComplex32)
    return Unknown("type", name);
  return dtype;
}

}  // namespace

absl::StatusOr<ArrayFormat> ArrayFormat::FromVersion2(const Value& json) {
  const Value* code = json.Find("dtype");
  if (code == nullptr) return DataLoss("it has no dtype");
  const NpyType type = ParseNpyCode(TextAt(code));
  const absl::StatusOr<DType> dtype = type.kind == NpyType::Kind::kNumber
                                          ? type.dtype
                                          : ReadDataType(TextAt(code));
  if (!dtype.ok()) return Unimplemented("Zarr array with the type ", *code);
  ArrayFormat format{.dtype = *dtype};
  TDICT_RETURN_IF_ERROR(ReadCommon(json, json.Find("chunks"),
                                   TextAt(json.Find("dimension_separator")),
                                   format));
  TDICT_RETURN_IF_ERROR(Transpose(json.Find("order"), format));
  if (type.big_endian) MakeBigEndian(format);
  Value::List codecs;
  if (const Value* filters = json.Find("filters");
      filters != nullptr && !filters->is_null()) {
    TDICT_ASSIGN_OR_RETURN(const Value::List* list,
                           ReadList(filters, "filters"));
    codecs = *list;
  }
  if (const Value* compressor = json.Find("compressor");
      compressor != nullptr && !compressor->is_null())
    codecs.push_back(*compressor);
  for (const Value& codec : codecs)
    TDICT_RETURN_IF_ERROR(AddCodec(TextAt(codec.Find("id")),
                                   codec.Find("elementsize"), format.chunking));
  return format;
}

absl::StatusOr<ArrayFormat> ArrayFormat::FromVersion3(const Value& json) {
  ArrayFormat format;
  for (const char* required :
       {"data_type", "chunk_grid", "chunk_key_encoding"}) {
    if (NameOf(json.Find(required)).empty())
      return DataLoss("it names no ", required);
  }
  TDICT_ASSIGN_OR_RETURN(format.dtype,
                         ReadDataType(NameOf(json.Find("data_type"))));
  const Value* grid = json.Find("chunk_grid");
  if (NameOf(grid) != "regular") return Unknown("grid", NameOf(grid));
  const Value* naming = json.Find("chunk_key_encoding");
  format.has_prefix = NameOf(naming) == "default";
  if (!format.has_prefix && NameOf(naming) != "v2")
    return Unknown("key encoding", NameOf(naming));
  if (const auto transformers = ReadList(json.Find("storage_transformers"), "");
      transformers.ok() && !(*transformers)->empty())
    return Unknown("storage transformer", NameOf((*transformers)->data()));
  // An extension may change what the rest means, unless it says otherwise.
  constexpr std::array<std::string_view, 11> kMembers = {
      "zarr_format",    "node_type",
      "shape",          "data_type",
      "chunk_grid",     "chunk_key_encoding",
      "fill_value",     "codecs",
      "attributes",     "storage_transformers",
      "dimension_names"};
  for (const auto& [name, member] : *json.As<Value::Object>()) {
    const Value* needed = member.Find("must_understand");
    if (std::ranges::count(kMembers, name) == 0 &&
        (needed == nullptr || IsTrue(needed)))
      return Unknown("extension", name);
  }
  TDICT_RETURN_IF_ERROR(ReadCommon(json, SettingOf(grid, "chunk_shape"),
                                   TextAt(SettingOf(naming, "separator")),
                                   format));
  TDICT_RETURN_IF_ERROR(ReadCodecs(json.Find("codecs"), format));
  return format;
}

std::string ArrayFormat::FileName(Dims coordinates) const {
  if (shape.empty()) return has_prefix ? "c" : "0";
  const std::string_view joint(&separator, 1);
  return absl::StrCat(has_prefix ? "c" : "", has_prefix ? joint : "",
                      absl::StrJoin(coordinates, joint));
}

}  // namespace tdict::internal::zarr
