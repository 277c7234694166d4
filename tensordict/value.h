#ifndef TDICT_TENSORDICT_VALUE_H_
#define TDICT_TENSORDICT_VALUE_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tdict/base/internal/cxx20.h"

namespace tdict {

// Plain data beside the tensors, as JSON has it: null, a bool, a number, a
// string, a list, or an object whose members keep their order. Floats may be
// NaN or infinite. Copies are deep.
class Value {
 public:
  // An integer outside int64, in decimal.
  struct BigInteger {
    std::string digits;
    friend bool operator==(const BigInteger&, const BigInteger&) = default;
  };
  using List = std::vector<Value>;
  using Object = std::vector<std::pair<std::string, Value>>;

  // Null.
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

  // Out of line, which spares every user the code of a recursive variant.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  bool is_null() const { return data_.index() == 0; }

  // Null unless it holds a T: bool, int64_t, BigInteger, double, std::string,
  // List or Object.
  template <typename T>
  const T* As() const {
    return std::get_if<T>(&data_);
  }
  template <typename T>
  T* As() {
    return std::get_if<T>(&data_);
  }

  // The member of an object, or null.
  const Value* Find(std::string_view name) const;

  // For people: like JSON, cut off after about `max_length` characters.
  std::string ToString(size_t max_length = 80) const;

  // Types count, so 1 is not 1.0. NaN equals NaN.
  friend bool operator==(const Value& a, const Value& b);

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Value& value) {
    sink.Append(value.ToString());
  }

 private:
  std::variant<std::monostate, bool, int64_t, BigInteger, double, std::string,
               List, Object>
      data_;
};

}  // namespace tdict

#endif  // TDICT_TENSORDICT_VALUE_H_
