// Random chains of views and writes, against a model that keeps the place of
// every batch element in a list.
#include <cstdint>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tdict/testing/conformance.h"
#include "tdict/testing/dicts.h"
#include "tdict/testing/matchers.h"

namespace tdict {
namespace {

using Numbers = std::vector<int64_t>;

// For each element of a view in row-major order, its place in the whole dict.
struct Model {
  Shape shape;
  Numbers places;

  int rank() const { return static_cast<int>(shape.size()); }

  // A model of `new_shape`. `source` turns coordinates there into those here.
  Model Remap(const Shape& new_shape,
              const std::function<void(Shape&)>& source) const {
    Model result{new_shape, {}};
    const int64_t count = std::accumulate(new_shape.begin(), new_shape.end(),
                                          int64_t{1}, std::multiplies<>());
    for (int64_t i = 0; i < count; ++i) {
      Shape at(new_shape.size());
      int64_t rest = i;
      for (int dim = result.rank() - 1; dim >= 0; --dim) {
        at[dim] = rest % new_shape[dim];
        rest /= new_shape[dim];
      }
      source(at);
      int64_t position = 0;
      for (int dim = 0; dim < rank(); ++dim)
        position = position * shape[dim] + at[dim];
      result.places.push_back(places.at(position));
    }
    return result;
  }

  Model Take(const Numbers& rows, int dim) const {
    Shape new_shape = shape;
    new_shape[dim] = std::ssize(rows);
    return Remap(new_shape, [&](Shape& at) { at[dim] = rows[at[dim]]; });
  }

  Model Select(int64_t row, int dim) const {
    Model result = Take({row}, dim);
    result.shape.erase(result.shape.begin() + dim);
    return result;
  }
};

std::vector<IndexItem> IndexAlong(int dim, IndexItem item) {
  std::vector<IndexItem> index(dim, Slice());
  index.push_back(item);
  return index;
}

// A view and its model, which take the same random steps.
class Chain {
 public:
  Chain(TensorDict dict, std::mt19937_64& random)
      : view(std::move(dict)),
        model{view.batch_size(),
              Range(0, Must(CountElements(view.batch_size())))},
        random_(random) {}

  int Below(int64_t bound) { return static_cast<int>(random_() % bound); }

  Numbers RandomRows(int dim) {
    Numbers rows(1 + Below(4));
    for (int64_t& row : rows) row = Below(model.shape[dim]);
    return rows;
  }

  void Step() {
    const int choice = model.rank() == 0 ? 0 : Below(5);
    if (choice == 0) {
      Unsqueeze(Below(model.rank() + 1));
    } else if (choice == 1) {
      Select(Below(model.rank()));
    } else if (choice == 2) {
      const int first = Below(model.rank());
      Transpose(first, Below(model.rank()));
    } else {
      TakeSlice(Below(model.rank()));
    }
  }

  TensorDict view;
  Model model;
  std::string history;

 private:
  void Unsqueeze(int dim) {
    absl::StrAppend(&history, " unsqueeze(", dim, ")");
    view = Must(view.Unsqueeze(dim));
    model.shape.insert(model.shape.begin() + dim, 1);
  }

  void Select(int dim) {
    const int64_t row = Below(model.shape[dim]);
    absl::StrAppend(&history, " select(", dim, ", ", row, ")");
    view = Must(view.Index(
        IndexAlong(dim, Below(2) == 0 ? row : row - model.shape[dim])));
    model = model.Select(row, dim);
  }

  void Transpose(int first, int second) {
    absl::StrAppend(&history, " transpose(", first, ", ", second, ")");
    view = Must(view.Transpose(first, second));
    Shape shape = model.shape;
    std::swap(shape[first], shape[second]);
    model = model.Remap(shape,
                        [&](Shape& at) { std::swap(at[first], at[second]); });
  }

  void TakeSlice(int dim) {
    const int64_t start = Below(model.shape[dim]);
    int64_t step = 1 + Below(2);
    if (Below(2) == 0) step = -step;
    absl::StrAppend(&history, " slice(", dim, ", ", start, "::", step, ")");
    Numbers rows;
    for (int64_t row = start; row >= 0 && row < model.shape[dim]; row += step)
      rows.push_back(row);
    view = Must(view.Index(
        IndexAlong(dim, Slice(start, step > 0 ? kEnd : kBegin, step))));
    model = model.Take(rows, dim);
  }

  std::mt19937_64& random_;
};

TEST_P(Conformance, RandomViewsAndWritesAgreeWithANaiveModel) {
  std::mt19937_64 random(TestSeed());
  const Shape shape = {5, 4, 3};
  Numbers elements = Range(0, 60);
  int64_t unused = 60;
  const TensorDict dict = Make(Elements(shape, elements));

  const auto read = [&](const Model& model) {
    Numbers found;
    for (const int64_t place : model.places) found.push_back(elements[place]);
    return found;
  };
  // Gives the model's elements new numbers, and returns a dict of them.
  const auto write = [&](const Model& model) {
    Numbers written;
    for (const int64_t place : model.places)
      written.push_back(elements[place] = unused++);
    return Elements(model.shape, written);
  };

  for (int round = 0; round < 120; ++round) {
    Chain chain(dict, random);
    for (int steps = chain.Below(5); steps > 0; --steps) chain.Step();
    SCOPED_TRACE(absl::StrCat("round ", round, ":", chain.history));
    const Model& model = chain.model;
    ASSERT_TRUE(Holds(chain.view, model.shape, read(model)));
    const bool read_only = GetParam().read_only;
    if (model.rank() == 0 || round % 3 == 0) {
      if (read_only) continue;
      ASSERT_OK(chain.view.Write(write(model)));
    } else {
      const int dim = chain.Below(model.rank());
      const Numbers rows = chain.RandomRows(dim);
      const Model taken = model.Take(rows, dim);
      ASSERT_TRUE(
          Holds(chain.view.Gather(rows, dim), taken.shape, read(taken)));
      if (read_only) continue;
      ASSERT_OK(round % 3 == 1
                    ? chain.view.Scatter(rows, write(taken), dim)
                    : chain.view.WriteAt(IndexAlong(dim, rows[0]),
                                         write(model.Select(rows[0], dim))));
    }
    ASSERT_TRUE(Holds(dict, shape, elements));
  }
}

}  // namespace

}  // namespace tdict
