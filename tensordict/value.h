#ifndef TDICT_TENSORDICT_VALUE_H_
#define TDICT_TENSORDICT_VALUE_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tdict/base/internal/cxx20.h"

namespace tdict {

// Plain data as in JSON: null, a bool, a number, a string, a list, or an object
// whose members keep their order. Unlike in JSON, a float may be NaN or
// infinite. Copies are deep.
class Value {
 public:
  // An integer outside the range of int64, as decimal text.
  struct BigInteger {
    std::string digits;
    friend bool operator==(const BigInteger&, const BigInteger&) = default;
  };
  using List = std::vector<Value>;
  using Object = std::vector<std::pair<std::string, Value>>;

  // The null value.
  Value() = default;

  // NOLINTBEGIN(google-explicit-constructor): each of these is a Value.
  template <std::integral Integer>
  Value(Integer number) {
    if constexpr (std::same_as<Integer, bool>) {
      data_ = number;
    } else if (std::in_range<int64_t>(+number)) {
      data_ = static_cast<int64_t>(number);
    } else {
      data_ = BigInteger{std::to_string(number)};
    }
  }
  Value(std::nullptr_t) {}
  Value(double number) : data_(number) {}
  Value(BigInteger number) : data_(std::move(number)) {}
  Value(const char* text) : data_(std::string(text)) {}
  Value(std::string_view text) : data_(std::string(text)) {}
  Value(std::string text) : data_(std::move(text)) {}
  Value(List list) : data_(std::move(list)) {}
  Value(Object object) : data_(std::move(object)) {}
  // NOLINTEND(google-explicit-constructor)

  // The special members are defined out of line, so that users of this header
  // do not compile the recursive variant's code.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  bool is_null() const { return data_.index() == 0; }

  // A pointer to the T that this value holds, or null if it holds another type.
  // T is bool, int64_t, BigInteger, double, std::string, List or Object.
  template <typename T>
  const T* As() const {
    return std::get_if<T>(&data_);
  }

  // A mutable pointer to the T that this value holds, or null if it holds
  // another type.
  template <typename T>
  T* As() {
    return std::get_if<T>(&data_);
  }

  // The member called `name`, or null if there is none or this is not an
  // object.
  const Value* Find(std::string_view name) const;

  // JSON-like text for display, cut off after about `max_length` characters.
  std::string ToString(size_t max_length = 80) const;

  // Whether both have the same type and value, so 1 does not equal 1.0. NaN
  // equals NaN.
  friend bool operator==(const Value& a, const Value& b);

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Value& value) {
    sink.Append(value.ToString());
  }

  // Prints ToString().
  template <typename Traits>
  friend std::basic_ostream<char, Traits>& operator<<(
      std::basic_ostream<char, Traits>& out, const Value& value) {
    return out << value.ToString();
  }

 private:
  std::variant<std::monostate, bool, int64_t, BigInteger, double, std::string,
               List, Object>
      data_;
};

}  // namespace tdict

#endif  // TDICT_TENSORDICT_VALUE_H_
