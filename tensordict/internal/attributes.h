// The attributes of a dict and of its leaves.

#ifndef TDICT_TENSORDICT_INTERNAL_ATTRIBUTES_H_
#define TDICT_TENSORDICT_INTERNAL_ATTRIBUTES_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "tdict/tensordict/value.h"

namespace tdict::internal {

namespace h5 {
class StoredAttribute;
}  // namespace h5

// Reserved for what tdict itself stores among the attributes of a file.
inline constexpr std::string_view kReservedPrefix = "tdict.";

struct Attribute {
  std::string name;
  Value value;
  // Whether the stored value could not be decoded. `value` is then null.
  bool is_opaque = false;
  // Its type and bytes, if it came from an HDF5 file and can go into another.
  std::shared_ptr<const h5::StoredAttribute> stored;
};

// Sorted by name, and no name repeats. Values can be large, so copies of the
// list share them.
using Attributes = std::vector<std::shared_ptr<const Attribute>>;

// The attribute called `name`, or null.
const Attribute* FindAttribute(const Attributes& list, std::string_view name);

// Adds `attribute` to `list`, in the place of any that has its name.
void PutAttribute(Attributes& list, Attribute attribute);

// Whether both have the same names and values.
bool SameAttributes(const Attributes& a, const Attributes& b);

// The name and value of each attribute.
Value::Object ToObject(const Attributes& list);

// Refuses a name that is reserved, or that some format could not store.
absl::Status CheckAttributeName(std::string_view name);

// Refuses a value whose lists and objects nest too deeply to be stored.
absl::Status CheckAttributeValue(const Value& value);

// Whose attributes are meant, within one level of a dict: those of the leaf
// with this name, or with kDictItself the dict's own.
using Owner = std::optional<std::string_view>;
inline constexpr Owner kDictItself = std::nullopt;

// The attributes of one level of a dict. Copies share their contents until one
// of them changes, so a view costs the same with or without attributes. The
// table of a selection may still list the leaves that were left out.
class AttributeTable {
 public:
  // False if any list has ever been set.
  bool empty() const { return lists_ == nullptr; }

  const Attributes& Of(Owner owner) const;
  void Set(Owner owner, Attributes list);
  // Removes the list of `owner`, and returns it.
  Attributes Take(Owner owner);

 private:
  struct Lists;

  // Lists that no copy of this table shares.
  Lists& Own();

  std::shared_ptr<Lists> lists_;
};

}  // namespace tdict::internal

#endif  // TDICT_TENSORDICT_INTERNAL_ATTRIBUTES_H_
