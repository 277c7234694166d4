#ifndef TDICT_TENSORDICT_KEY_H_
#define TDICT_TENSORDICT_KEY_H_

#include <cstddef>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "tdict/base/internal/cxx20.h"

namespace tdict {

// The path to an entry, as a list of names: "reward", or {"next", "obs"}. A
// name is any text, and is never split at a separator such as "." or "/". The
// empty key names the dict itself.
class Key {
 public:
  Key() = default;

  // NOLINTBEGIN(google-explicit-constructor): a key is written as its names.
  Key(const char* name);
  Key(std::string_view name);
  Key(const std::string& name);
  Key(std::initializer_list<std::string_view> names);
  // NOLINTEND(google-explicit-constructor)

  // Deleted so that the literal 0 is not taken for a null name. To select by
  // position, use TensorDict::Index().
  Key(std::nullptr_t) = delete;

  // Deleted so that {0} is not taken for a null name. It is a template because
  // Clang would otherwise find `key = {}` ambiguous.
  template <typename = void>
  Key(std::initializer_list<std::nullptr_t>) = delete;

  // A key with a copy of `names`, outermost first.
  explicit Key(absl::Span<const std::string> names);

  // The special members are defined out of line, so that users of this header
  // do not compile the code that copies the names.
  Key(const Key& other);
  Key(Key&& other) noexcept;
  Key& operator=(const Key& other);
  Key& operator=(Key&& other) noexcept;
  ~Key();

  absl::Span<const std::string> names() const { return names_; }

  // The number of names.
  size_t size() const { return names_.size(); }
  bool empty() const { return names_.empty(); }

  // This key with `name` appended.
  Key Child(std::string_view name) const;

  // The key for display, such as "reward" or ("next", "obs"). Control
  // characters are escaped.
  std::string ToString() const;

  friend bool operator==(const Key& a, const Key& b) = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Key& key) {
    return Hash::combine(std::move(hash), key.names_);
  }

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Key& key) {
    sink.Append(key.ToString());
  }

  // Prints ToString().
  template <typename Traits>
  friend std::basic_ostream<char, Traits>& operator<<(
      std::basic_ostream<char, Traits>& out, const Key& key) {
    return out << key.ToString();
  }

 private:
  absl::InlinedVector<std::string, 2> names_;
};

}  // namespace tdict

#endif  // TDICT_TENSORDICT_KEY_H_
