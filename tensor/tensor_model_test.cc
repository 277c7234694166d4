// Compares tensors with a model that has no strides: it lists, for each
// element, the cell of memory that holds it.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gtest/gtest.h"
#include "tdict/tensor/tensor.h"
#include "tdict/tensor/threads.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Values = std::vector<int64_t>;

int64_t Count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

Values Coordinates(const Shape& shape, int64_t position) {
  Values at(shape.size());
  for (size_t d = shape.size(); d-- > 0; position /= shape[d])
    at[d] = position % shape[d];
  return at;
}

struct Model {
  Shape shape;
  Values cells;

  // `to_old` turns the coordinates of an element of the result into this one's.
  Model Remap(const Shape& new_shape,
              absl::FunctionRef<void(Values&)> to_old) const {
    Model result{.shape = new_shape};
    for (int64_t i = 0; i < Count(new_shape); ++i) {
      Values at = Coordinates(new_shape, i);
      to_old(at);
      int64_t position = 0;
      for (size_t d = 0; d < shape.size(); ++d)
        position = position * shape[d] + at[d];
      result.cells.push_back(cells[position]);
    }
    return result;
  }

  Model Take(int dim, const Values& rows) const {
    Shape taken = shape;
    taken[dim] = std::ssize(rows);
    return Remap(taken, [&](Values& at) {
      at[dim] = (rows[at[dim]] + shape[dim]) % shape[dim];
    });
  }

  Model Broadcast(const Shape& target) const {
    return Remap(target, [&](Values& at) {
      at.erase(at.begin(), at.end() - std::ssize(shape));
      for (size_t d = 0; d < shape.size(); ++d) at[d] %= shape[d];
    });
  }

  // Whether some strides describe these cells.
  bool IsStrided() const {
    for (int64_t i = 0; i < Count(shape); ++i) {
      const Values at = Coordinates(shape, i);
      int64_t cell = cells[0];
      int64_t unit = 1;
      for (size_t d = shape.size(); d-- > 0; unit *= shape[d]) {
        if (at[d] > 0) cell += at[d] * (cells[unit] - cells[0]);
      }
      if (cell != cells[i]) return false;
    }
    return true;
  }

  bool Repeats() const {
    return std::set<int64_t>(cells.begin(), cells.end()).size() < cells.size();
  }
};

struct Pair {
  Tensor tensor;
  Model model;
};

// One buffer, its model, and random operations on both.
class World {
 public:
  explicit World(uint64_t seed)
      : random_(seed),
        dtype_(std::array{DType::kUInt8, DType::kInt16, DType::kFloat32,
                          DType::kInt64, DType::kComplex128}[seed % 5]),
        memory_(kCells),
        buffer_(Iota({kCells}, dtype_)) {
    std::iota(memory_.begin(), memory_.end(), 0);
  }

  void CheckRandomChain() {
    Shape shape(Between(0, 4));
    for (int64_t& size : shape) size = Between(1, 4);
    Pair view = RandomRegion(shape);
    for (int step = 0; step < 8 && !testing::Test::HasFailure(); ++step) {
      view = RandomView(view);
      ASSERT_EQ(view.tensor.shape(), view.model.shape);
      ASSERT_EQ(Ints(view.tensor), Read(view.model));
      RandomCopy(view);
      ASSERT_EQ(Ints(buffer_), memory_);
    }
  }

 private:
  static constexpr int64_t kCells = 256;

  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  int AnyDim(int rank) { return static_cast<int>(Between(0, rank - 1)); }
  int EitherEnd(int dim, int rank) {
    return Between(0, 1) == 0 ? dim : dim - rank;
  }

  Values Read(const Model& model) const {
    Values values;
    for (const int64_t cell : model.cells) values.push_back(memory_[cell]);
    return values;
  }

  void Write(const Model& to, const Model& from) {
    const Values values = Read(from.Broadcast(to.shape));
    for (size_t i = 0; i < values.size(); ++i) memory_[to.cells[i]] = values[i];
  }

  // Part of the buffer, so it often overlaps the view under test.
  Pair RandomRegion(const Shape& shape) {
    Model model{.shape = shape, .cells = Values(Count(shape))};
    const int64_t start = Between(0, kCells - Count(shape));
    std::iota(model.cells.begin(), model.cells.end(), start);
    Tensor line = Must(buffer_.Index({Slice(start, start + Count(shape))}));
    if (Between(0, 2) == 0) {
      line = Must(line.Index({Slice(kEnd, kBegin, -1)}));
      std::reverse(model.cells.begin(), model.cells.end());
    }
    return {Must(line.View(shape)), model};
  }

  Pair RandomSource(Shape shape) {
    // Without its zero, an empty shape may not fit in the buffer.
    if (Count(shape) > 0 && Between(0, 1) == 0) {
      shape.erase(shape.begin(), shape.begin() + Between(0, std::ssize(shape)));
      for (int64_t& size : shape) size = Between(0, 2) == 0 ? 1 : size;
    }
    return RandomRegion(shape);
  }

  Pair RandomIndex(const Pair& view) {
    const int dim = AnyDim(view.tensor.rank());
    const int64_t size = view.model.shape[dim];
    std::vector<IndexItem> index(dim, Slice());
    if (size > 0 && Between(0, 3) == 0) {
      const int64_t position = Between(-size, size - 1);
      index.emplace_back(position);
      Model model = view.model.Take(dim, {position});
      model.shape.erase(model.shape.begin() + dim);
      return {Must(view.tensor.Index(index)), model};
    }
    const int64_t step = Between(1, 2) * (Between(0, 1) == 0 ? 1 : -1);
    const int64_t low =
        Between(0, 3) == 0 ? Between(-size - 1, size + 1) : -size - 1;
    const int64_t high =
        Between(0, 3) == 0 ? Between(-size - 1, size + 1) : size;
    const Slice slice =
        step > 0 ? Slice(low, high, step) : Slice(high, low, step);
    const int64_t from = low < 0 ? low + size : low;
    const int64_t to = high < 0 ? high + size : high;
    Values rows;
    if (step > 0) {
      for (int64_t i = std::max<int64_t>(from, 0); i < std::min(to, size);
           i += step)
        rows.push_back(i);
    } else {
      for (int64_t i = std::min(to, size - 1); i >= 0 && i > from; i += step)
        rows.push_back(i);
    }
    if (dim == view.tensor.rank() - 1) index = {kEllipsis};
    index.emplace_back(slice);
    return {Must(view.tensor.Index(index)), view.model.Take(dim, rows)};
  }

  Pair RandomPermutation(const Pair& view) {
    std::vector<int> order(view.tensor.rank());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    Shape shape;
    for (const int dim : order) shape.push_back(view.model.shape[dim]);
    return {Must(view.tensor.Permute(order)),
            view.model.Remap(shape, [&](Values& at) {
              const Values permuted = at;
              for (size_t d = 0; d < order.size(); ++d)
                at[order[d]] = permuted[d];
            })};
  }

  Pair RandomReshape(const Pair& view) {
    Model model{.cells = view.model.cells};
    int64_t left = std::ssize(model.cells);
    for (int tries = 0; tries < 5; ++tries) {
      if (const int64_t size = Between(1, 6); left % size == 0) {
        model.shape.push_back(size);
        left /= size;
      }
    }
    Shape asked = model.shape;
    asked.push_back(-1);
    model.shape.push_back(left);
    EXPECT_EQ(Ints(Must(view.tensor.Reshape(asked))), Read(model));
    if (model.IsStrided()) return {Must(view.tensor.View(asked)), model};
    EXPECT_ERROR(kFailedPrecondition, "use Reshape()", view.tensor.View(asked));
    return view;
  }

  Pair RandomView(const Pair& view) {
    const int rank = view.tensor.rank();
    const int64_t choice = Between(0, 9);
    if (choice < 4 && rank > 0) return RandomIndex(view);
    if (choice < 6) return RandomPermutation(view);
    if (choice < 8) return RandomReshape(view);
    Model model = view.model;
    if (choice == 8) {
      model.shape.erase(std::remove(model.shape.begin(), model.shape.end(), 1),
                        model.shape.end());
      return {Must(view.tensor.Squeeze()), model};
    }
    const int dim = AnyDim(rank + 1);
    model.shape.insert(model.shape.begin() + dim, 1);
    Shape expanded = model.shape;
    if (2 * Count(expanded) <= kCells) expanded[dim] = Between(1, 2);
    return {Must(Must(view.tensor.Unsqueeze(EitherEnd(dim, rank + 1)))
                     .Expand(expanded)),
            model.Broadcast(expanded)};
  }

  void RandomRowCopy(const Pair& view) {
    const int dim = AnyDim(view.tensor.rank());
    const int given = EitherEnd(dim, view.tensor.rank());
    const int64_t size = view.model.shape[dim];
    Values rows(Between(0, size));
    for (int64_t& row : rows) row = Between(-size, size - 1);
    const Model taken = view.model.Take(dim, rows);
    ASSERT_EQ(Ints(Must(view.tensor.Gather(rows, given))), Read(taken));
    if (view.model.Repeats() || Between(0, 1) == 0) {
      const Pair out = RandomRegion(taken.shape);
      ASSERT_OK(view.tensor.GatherInto(rows, out.tensor, given));
      Write(out.model, taken);
    } else {
      const Pair source = RandomSource(taken.shape);
      ASSERT_OK(view.tensor.Scatter(rows, source.tensor, given));
      Write(taken, source.model);
    }
  }

  void RandomCopy(const Pair& view) {
    const int64_t choice = Between(0, 9);
    if (choice < 4 && view.tensor.rank() > 0) {
      RandomRowCopy(view);
    } else if (view.model.Repeats()) {
      EXPECT_ERROR(kFailedPrecondition, "repeats", view.tensor.Fill(0));
    } else if (choice == 9) {
      const int64_t value = Between(0, 255);
      ASSERT_OK(view.tensor.Fill(value));
      for (const int64_t cell : view.model.cells) memory_[cell] = value;
    } else if (choice == 8) {
      const Pair out = RandomRegion(view.model.shape);
      ASSERT_OK(out.tensor.Write(view.tensor));
      Write(out.model, view.model);
    } else {
      const Pair source = RandomSource(view.model.shape);
      ASSERT_OK(choice == 7 ? view.tensor.WriteCast(
                                  Must(source.tensor.To(DType::kInt32)))
                            : view.tensor.Write(source.tensor));
      Write(view.model, source.model);
    }
  }

  std::mt19937_64 random_;
  DType dtype_;
  Values memory_;
  Tensor buffer_;
};

TEST(TensorModel, RandomChainsOfViewsAndWritesAgreeWithIt) {
  const uint64_t seed = TestSeed();
  for (uint64_t chain = 0; chain < 1500 && !HasFailure(); ++chain) {
    SCOPED_TRACE(testing::Message() << "chain " << chain);
    World(seed * 10007 + chain).CheckRandomChain();
  }
}

// Copies rows of `width` bytes between padded buffers, so that a byte too many
// is seen.
void CheckRowCopies(int64_t count, int64_t width, std::mt19937_64& random) {
  SCOPED_TRACE(testing::Message() << count << " rows of " << width);
  const int64_t pitch = width + 3;
  std::string from(count * pitch, '\0');
  for (char& byte : from) byte = static_cast<char>(random());
  Values rows(count);
  for (int64_t& row : rows) row = static_cast<int64_t>(random() % count);
  const auto view = [&](std::string& bytes) {
    return Must(Tensor::FromStorage(
        Storage::Wrap(
            {reinterpret_cast<std::byte*>(bytes.data()), bytes.size()}),
        DType::kUInt8, {count, width}, 1, {pitch, 1}));
  };
  enum Kind : uint8_t { kWrite, kGather, kScatter };
  for (const Kind kind : {kWrite, kGather, kScatter}) {
    std::string to(from.size(), '-');
    std::string expected = to;
    for (int64_t i = 0; i < count; ++i) {
      expected.replace((kind == kScatter ? rows[i] : i) * pitch + 1, width,
                       from, (kind == kGather ? rows[i] : i) * pitch + 1,
                       width);
    }
    if (kind == kWrite) Must(view(to).Write(view(from)));
    if (kind == kGather) Must(view(from).GatherInto(rows, view(to)));
    if (kind == kScatter) Must(view(to).Scatter(rows, view(from)));
    EXPECT_TRUE(to == expected) << "kind " << int{kind};
  }
}

TEST(TensorModel, RowsOfEveryWidthAreCopiedExactly) {
  std::mt19937_64 random(TestSeed());
  for (int64_t width = 1; width <= 300; ++width)
    CheckRowCopies(40, width, random);
}

TEST(TensorModel, CopiesLargeEnoughForThreadsAreExact) {
  SetMaxThreads(3);
  std::mt19937_64 random(TestSeed());
  for (const int64_t width : {13, 200, 1031, 600001})
    CheckRowCopies(2000000 / width, width, random);
}

TEST(TensorModel, ALargePermutedTensorIsCopiedCastAndGatheredExactly) {
  SetMaxThreads(3);
  constexpr int64_t kA = 3;
  constexpr int64_t kB = 67;
  constexpr int64_t kC = 1100;
  const Tensor permuted =
      Must(Iota({kA, kB, kC}, DType::kInt32).Permute({0, 2, 1}));
  Values expected;
  for (int64_t i = 0; i < kA * kB * kC; ++i)
    expected.push_back(i / (kB * kC) * kB * kC + i % kB * kC + i / kB % kC);
  Values rows(kC);
  std::iota(rows.begin(), rows.end(), -kC);
  EXPECT_TRUE(Ints(permuted) == expected);
  EXPECT_TRUE(Ints(Must(permuted.Clone())) == expected);
  EXPECT_TRUE(Ints(Must(permuted.Gather(rows, 1))) == expected);
}

}  // namespace

}  // namespace tdict
