#include "tdict/tensor/dtype.h"

#include <array>
#include <cstddef>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"

namespace tdict {
namespace {

struct Spelling {
  std::string_view name;
  std::string_view legacy;
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {"bool", "BoolStorage"},
    {"uint8", "ByteStorage"},
    {"uint16", ""},
    {"uint32", ""},
    {"uint64", ""},
    {"int8", "CharStorage"},
    {"int16", "ShortStorage"},
    {"int32", "IntStorage"},
    {"int64", "LongStorage"},
    {"float8_e4m3fn", ""},
    {"float8_e5m2", ""},
    {"float16", "HalfStorage"},
    {"bfloat16", "BFloat16Storage"},
    {"float32", "FloatStorage"},
    {"float64", "DoubleStorage"},
    {"complex32", ""},
    {"complex64", "ComplexFloatStorage"},
    {"complex128", "ComplexDoubleStorage"},
    {"qint8", "QInt8Storage"},
    {"quint8", "QUInt8Storage"},
    {"qint32", "QInt32Storage"},
    {"quint4x2", "QUInt4x2Storage"},
    {"quint2x4", "QUInt2x4Storage"},
});

constexpr auto kAll = [] {
  std::array<DType, kSpellings.size()> all{};
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<DType>(i);
  return all;
}();
static_assert(kAll.back() == DType::kQUInt2x4);

absl::StatusOr<DType> Find(std::string_view text,
                           std::string_view Spelling::* field) {
  const std::string_view name = absl::StripPrefix(text, "torch.");
  for (size_t i = 0; i < kAll.size() && !name.empty(); ++i) {
    if (kSpellings[i].*field == name) return kAll[i];
  }
  return internal::Invalid("unknown dtype ", internal::Quote(text));
}

}  // namespace

absl::Span<const DType> AllDTypes() { return kAll; }

std::string_view DTypeName(DType dtype) {
  return kSpellings[static_cast<size_t>(dtype)].name;
}

absl::StatusOr<DType> ParseDType(std::string_view name) {
  return Find(name, &Spelling::name);
}

absl::StatusOr<std::string_view> LegacyStorageName(DType dtype) {
  const std::string_view name = kSpellings[static_cast<size_t>(dtype)].legacy;
  if (name.empty())
    return internal::NotFound(dtype, " has no legacy storage name");
  return name;
}

absl::StatusOr<DType> ParseLegacyStorageName(std::string_view name) {
  return Find(name, &Spelling::legacy);
}

}  // namespace tdict
