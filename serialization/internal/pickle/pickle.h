// Reads a pickle as a graph of plain data. It knows no class or function, and
// so can run none: a call is only written down.

#ifndef TDICT_SERIALIZATION_INTERNAL_PICKLE_PICKLE_H_
#define TDICT_SERIALIZATION_INTERNAL_PICKLE_PICKLE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tdict/tensor/limits.h"

namespace tdict::internal {

// One Python object. Asking for a part that it lacks gives None, so that a
// caller needs to check only what it ends up with.
struct Pickled {
  enum class Kind : uint8_t {
    kNone,
    kBool,
    kInteger,
    // `text` has its bytes, in little-endian two's complement.
    kBigInteger,
    kFloat,
    kText,
    kBytes,
    // A list, tuple or set.
    kSequence,
    kDict,
    // `text` is "MODULE.NAME".
    kGlobal,
    // Whatever `callee` would make of `arguments`, and was then given `items`
    // and `state`.
    kCall,
    // `arguments` names something outside the pickle.
    kPersistent,
  };

  static const Pickled& None();

  const Pickled& operator[](size_t i) const {
    return i < items.size() ? *items[i] : None();
  }
  // The value at a key that is a string.
  const Pickled& Find(std::string_view key) const;

  const Pickled& callee() const {
    return links[0] != nullptr ? *links[0] : None();
  }
  const Pickled& arguments() const {
    return links[1] != nullptr ? *links[1] : None();
  }
  const Pickled& state() const {
    return links[2] != nullptr ? *links[2] : None();
  }

  Kind kind = Kind::kNone;
  // Whether `items` are keys and their values, in turn.
  bool has_pairs = false;
  // The memory of `items` has room for 2 to this power, unless this is 0.
  uint8_t room_bits = 0;
  // Of a float, its bits.
  int64_t number = 0;
  std::string_view text;
  absl::Span<const Pickled*> items;
  // The callee, the arguments and the state. Each may be null.
  std::array<const Pickled*, 3> links{};
};

// The objects of one pickle. They may refer to each other in cycles.
class Pickle {
 public:
  // The most objects, and the limit of the indices of the memo.
  static constexpr int64_t kMostObjects = kMaxEntries;

  // Reads the pickle at the start of `bytes`, in protocol 2 to 5, and moves
  // `bytes` past it. The result refers to them.
  static absl::StatusOr<Pickle> Read(std::string_view& bytes);

  const Pickled& root() const { return *root_; }
  // Every object of the kind kPersistent.
  const std::vector<const Pickled*>& persistent() const { return persistent_; }

 private:
  class Machine;

  // Holds the objects, their items and the names of globals.
  std::unique_ptr<std::pmr::monotonic_buffer_resource> memory_;
  std::vector<const Pickled*> persistent_;
  const Pickled* root_ = nullptr;
};

// The instructions of a pickle, by the names that Python gives them.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kInt = 'I',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kLong4 = 0x8b,
  kShortBinUnicode = 0x8c,
  kBinUnicode8 = 0x8d,
  kBinBytes8 = 0x8e,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjEx = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
  kReadOnlyBuffer = 0x98,
};

}  // namespace tdict::internal

#endif  // TDICT_SERIALIZATION_INTERNAL_PICKLE_PICKLE_H_
