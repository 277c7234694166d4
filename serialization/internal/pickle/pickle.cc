#include "tdict/serialization/internal/pickle/pickle.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tdict/base/internal/errors.h"
#include "tdict/tensor/status_macros.h"

namespace tdict::internal {

using Kind = Pickled::Kind;

// Runs the instructions. The first error is kept, and until the end of its
// instruction, reads give zeros and the stack gives a spare object.
class Pickle::Machine {
 public:
  Machine(std::string_view& bytes, Pickle& result)
      : rest_(bytes), result_(result) {}

  absl::Status Run() {
    const size_t size = rest_.size();
    for (size_t at = 0; result_.root_ == nullptr; at = size - rest_.size()) {
      Execute(static_cast<Opcode>(Number(1)));
      if (!error_.ok())
        return Annotate(error_, "at byte ", at, " of the pickle");
      if (objects_ > kMostObjects)
        return Exhausted("the pickle has more than ", kMostObjects,
                         " objects, which is the limit");
    }
    return absl::OkStatus();
  }

 private:
  void Execute(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case kProto:
        Take(1);
        return;
      case kFrame:
        Take(8);
        return;
      case kReadOnlyBuffer:
        return;
      case kStop:
        result_.root_ = &Pop();
        return;
      case kMark:
        return marks_.push_back(stack_.size());
      case kPop:
        Pop();
        return;
      case kPopMark:
        PopItems(CountMarked());
        return;

      case kBinPut:
        return Remember(Number(1));
      case kLongBinPut:
        return Remember(Number(4));
      case kMemoize:
        return Remember(memo_.size());
      case kBinGet:
        return Recall(Number(1));
      case kLongBinGet:
        return Recall(Number(4));

      case kNone:
        return Push({});
      case kNewTrue:
        return Push({.kind = Kind::kBool, .number = 1});
      case kNewFalse:
        return Push({.kind = Kind::kBool});
      case kBinInt:
        return PushInteger(Take(4));
      case kBinInt1:
        return Push({.kind = Kind::kInteger,
                     .number = static_cast<int64_t>(Number(1))});
      case kBinInt2:
        return Push({.kind = Kind::kInteger,
                     .number = static_cast<int64_t>(Number(2))});
      case kLong1:
        return PushInteger(Take(Number(1)));
      case kLong4:
        return PushInteger(Take(Number(4)));
      case kInt:
        return PushDecimal(Line());
      case kBinFloat:
        return Push(
            {.kind = Kind::kFloat,
             .number = static_cast<int64_t>(__builtin_bswap64(Number(8)))});

      case kShortBinUnicode:
      case kShortBinString:
        return PushString(Kind::kText, 1);
      case kBinUnicode:
      case kBinString:
        return PushString(Kind::kText, 4);
      case kBinUnicode8:
        return PushString(Kind::kText, 8);
      case kShortBinBytes:
        return PushString(Kind::kBytes, 1);
      case kBinBytes:
        return PushString(Kind::kBytes, 4);
      case kBinBytes8:
      case kByteArray8:
        return PushString(Kind::kBytes, 8);

      case kEmptyTuple:
      case kEmptyList:
      case kEmptySet:
        return PushSequence(0);
      case kTuple1:
        return PushSequence(1);
      case kTuple2:
        return PushSequence(2);
      case kTuple3:
        return PushSequence(3);
      case kTuple:
      case kFrozenSet:
        return PushSequence(CountMarked());
      case kEmptyDict:
        return Push({.kind = Kind::kDict, .has_pairs = true});
      case kAppend:
        return AddItems(1, /*pairs=*/false);
      case kAppends:
      case kAddItems:
        return AddItems(CountMarked(), /*pairs=*/false);
      case kSetItem:
        return AddItems(2, /*pairs=*/true);
      case kSetItems:
        return AddItems(CountMarked(), /*pairs=*/true);

      case kGlobal: {
        const std::string_view module = Line();
        return PushGlobal(module, Line());
      }
      case kStackGlobal: {
        const std::string_view name = Pop().text;
        return PushGlobal(Pop().text, name);
      }
      // Its keyword arguments are of no use without running it.
      case kNewObjEx:
        Pop();
        [[fallthrough]];
      case kNewObj:
      case kReduce: {
        const Pickled& arguments = Pop();
        return Push({.kind = Kind::kCall, .links = {&Pop(), &arguments}});
      }
      case kBuild: {
        const Pickled& state = Pop();
        Top().links[2] = &state;
        return;
      }
      case kBinPersId:
        Push({.kind = Kind::kPersistent, .links = {nullptr, &Pop()}});
        return result_.persistent_.push_back(stack_.back());
    }
    Fail(absl::StrCat("0x", absl::Hex(static_cast<int>(opcode)),
                      " is not an instruction that torch.save writes"));
  }

  void Fail(std::string_view reason) { error_.Update(DataLoss(reason)); }

  std::string_view Take(uint64_t size) {
    if (size > rest_.size()) {
      Fail("it was cut short");
      return {};
    }
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  uint64_t Number(size_t width) {
    uint64_t number = 0;
    Take(width).copy(reinterpret_cast<char*>(&number), width);
    return number;
  }

  std::string_view Line() {
    const std::string_view line = Take(rest_.find('\n'));
    Take(1);
    return line;
  }

  bool Has(size_t count) {
    if (count <= stack_.size() - (marks_.empty() ? 0 : marks_.back()))
      return true;
    Fail("an instruction lacks its operands");
    return false;
  }

  Pickled& Top() { return Has(1) ? *stack_.back() : spare_; }

  Pickled& Pop() {
    Pickled& top = Top();
    if (&top != &spare_) stack_.pop_back();
    return top;
  }

  // Removes the last mark, and returns how many objects follow it.
  size_t CountMarked() {
    if (marks_.empty()) {
      Fail("an instruction lacks its mark");
      return 0;
    }
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  template <typename T>
  absl::Span<T> Allocate(size_t count) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer.
    return {static_cast<T*>(
                result_.memory_->allocate(count * sizeof(T), alignof(T))),
            count};
  }

  absl::Span<const Pickled*> PopItems(size_t count) {
    if (count == 0 || !Has(count)) return {};
    const absl::Span<const Pickled*> items = Allocate<const Pickled*>(count);
    std::ranges::copy(absl::MakeSpan(stack_).last(count), items.begin());
    stack_.resize(stack_.size() - count);
    return items;
  }

  void Push(const Pickled& object) {
    ++objects_;
    stack_.push_back(new (Allocate<Pickled>(1).data()) Pickled(object));
  }

  // Python numbers the entries in order, from 0 or 1.
  void Remember(uint64_t index) {
    if (index > static_cast<uint64_t>(objects_))
      return Fail("an index of its memo is out of order");
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = &Top();
  }

  void Recall(uint64_t index) {
    if (index >= memo_.size() || memo_[index] == nullptr)
      return Fail("it refers to an object that it has not made");
    stack_.push_back(memo_[index]);
  }

  void PushInteger(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t))
      return Push({.kind = Kind::kBigInteger, .text = bytes});
    int64_t number = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&number), bytes.size());
    Push({.kind = Kind::kInteger, .number = number});
  }

  // Python 2 wrote integers of more than 32 bits this way.
  void PushDecimal(std::string_view digits) {
    Pickled integer{.kind = Kind::kInteger};
    if (!absl::SimpleAtoi(digits, &integer.number))
      Fail("an integer is damaged");
    Push(integer);
  }

  void PushString(Kind kind, size_t width) {
    Push({.kind = kind, .text = Take(Number(width))});
  }

  void PushSequence(size_t count) {
    Push({.kind = Kind::kSequence, .items = PopItems(count)});
  }

  void PushGlobal(std::string_view module, std::string_view name) {
    // A long name that the memo repeats would take memory each time.
    constexpr size_t kLongest = 100;
    const std::string whole =
        absl::StrCat(module.substr(0, kLongest), ".", name.substr(0, kLongest));
    const absl::Span<char> kept = Allocate<char>(whole.size());
    std::ranges::copy(whole, kept.begin());
    Push({.kind = Kind::kGlobal, .text = {kept.data(), kept.size()}});
  }

  void AddItems(size_t count, bool pairs) {
    const absl::Span<const Pickled*> added = PopItems(count);
    Pickled& container = Top();
    if (container.kind == Kind::kCall && container.items.empty())
      container.has_pairs = pairs;
    if (container.has_pairs != pairs || (pairs && count % 2 != 0))
      return Fail("items are added to an object that cannot take them");
    absl::Span<const Pickled*>& items = container.items;
    const size_t size = items.size() + added.size();
    const Pickled** data = items.data();
    if (container.room_bits == 0 ||
        std::bit_width(size) > container.room_bits) {
      container.room_bits = std::max<uint8_t>(std::bit_width(size), 1);
      data = Allocate<const Pickled*>(size_t{1} << container.room_bits).data();
      std::ranges::copy(items, data);
    }
    std::ranges::copy(added, data + items.size());
    items = {data, size};
  }

  std::string_view& rest_;
  Pickle& result_;
  std::vector<Pickled*> stack_;
  std::vector<size_t> marks_;
  std::vector<Pickled*> memo_;
  int64_t objects_ = 0;
  Pickled spare_;
  absl::Status error_;
};

const Pickled& Pickled::None() {
  static const absl::NoDestructor<Pickled> none;
  return *none;
}

const Pickled& Pickled::Find(std::string_view key) const {
  // The keys that are looked for come early, and a scan of a large dict for
  // each reference to it would take quadratic time.
  constexpr size_t kMostSearched = 128;
  for (size_t i = 0; has_pairs && i < std::min(items.size(), kMostSearched);
       i += 2) {
    if (items[i]->kind == Kind::kText && items[i]->text == key)
      return (*this)[i + 1];
  }
  return None();
}

absl::StatusOr<Pickle> Pickle::Read(std::string_view& bytes) {
  Pickle pickle;
  pickle.memory_ = std::make_unique<std::pmr::monotonic_buffer_resource>();
  TDICT_RETURN_IF_ERROR(Machine(bytes, pickle).Run());
  return pickle;
}

}  // namespace tdict::internal
