#include "tdict/tensordict/internal/attributes.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"

namespace tdict::internal {
namespace {

Attributes::const_iterator PlaceOf(const Attributes& list,
                                   std::string_view name) {
  return std::ranges::partition_point(
      list, [&](const auto& attribute) { return attribute->name < name; });
}

bool NestsWithin(const Value& value, int levels) {
  const auto fits = [&](const Value& item) {
    return levels > 0 && NestsWithin(item, levels - 1);
  };
  if (const auto* list = value.As<Value::List>())
    return std::ranges::all_of(*list, fits);
  const auto* object = value.As<Value::Object>();
  return object == nullptr ||
         std::ranges::all_of(*object, fits, &Value::Object::value_type::second);
}

}  // namespace

const Attribute* FindAttribute(const Attributes& list, std::string_view name) {
  const auto place = PlaceOf(list, name);
  return place != list.end() && (*place)->name == name ? place->get() : nullptr;
}

void PutAttribute(Attributes& list, Attribute attribute) {
  auto place = PlaceOf(list, attribute.name);
  if (FindAttribute(list, attribute.name) != nullptr) place = list.erase(place);
  list.insert(place, std::make_shared<Attribute>(std::move(attribute)));
}

bool SameAttributes(const Attributes& a, const Attributes& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return x == y || (x->name == y->name && x->value == y->value);
  });
}

Value::Object ToObject(const Attributes& list) {
  Value::Object object;
  for (const auto& attribute : list)
    object.emplace_back(attribute->name, attribute->value);
  return object;
}

absl::Status CheckAttributeName(std::string_view name) {
  constexpr size_t kLongestName = 1024;
  if (!name.empty() && name.size() <= kLongestName &&
      name.find('\0') == std::string_view::npos &&
      !name.starts_with(kReservedPrefix))
    return absl::OkStatus();
  return Invalid("an attribute cannot be named ", Quote(name),
                 ": a name has 1 to ", kLongestName,
                 " bytes and no NUL, and does not start with \"",
                 kReservedPrefix, "\"");
}

absl::Status CheckAttributeValue(const Value& value) {
  constexpr int kMostLevels = 64;
  if (NestsWithin(value, kMostLevels)) return absl::OkStatus();
  return Invalid("an attribute nests deeper than the limit of ", kMostLevels);
}

struct AttributeTable::Lists {
  Attributes own;
  absl::flat_hash_map<std::string, Attributes> of_leaves;
};

const Attributes& AttributeTable::Of(Owner owner) const {
  static const absl::NoDestructor<Attributes> none;
  if (empty()) return *none;
  if (!owner) return lists_->own;
  const auto found = lists_->of_leaves.find(*owner);
  return found != lists_->of_leaves.end() ? found->second : *none;
}

AttributeTable::Lists& AttributeTable::Own() {
  if (lists_.use_count() != 1)
    lists_ =
        empty() ? std::make_shared<Lists>() : std::make_shared<Lists>(*lists_);
  // use_count() is a relaxed load, and another thread may have just read the
  // lists through a view that it then dropped.
  std::atomic_thread_fence(std::memory_order_acquire);
  return *lists_;
}

void AttributeTable::Set(Owner owner, Attributes list) {
  if (list.empty()) {
    Take(owner);
  } else {
    (owner ? Own().of_leaves[*owner] : Own().own) = std::move(list);
  }
}

Attributes AttributeTable::Take(Owner owner) {
  if (Of(owner).empty()) return {};
  if (!owner) return std::exchange(Own().own, {});
  return std::move(Own().of_leaves.extract(*owner).mapped());
}

}  // namespace tdict::internal
