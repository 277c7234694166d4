#include "tdict/persistent/internal/hdf5/leaves/pipeline.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "hdf5.h"
#include "tdict/base/internal/text.h"
#include "tdict/persistent/internal/hdf5/library/filters.h"
#include "tdict/tensor/internal/layout.h"

namespace tdict::internal::h5 {
namespace {

void AddFilter(hid_t properties, int position, Pipeline& pipeline) {
  std::array<char, 128> name{};
  std::array<unsigned, 8> parameters{};
  size_t count = parameters.size();
  const H5Z_filter_t filter =
      H5Pget_filter2(properties, position, nullptr, &count, parameters.data(),
                     name.size() - 1, name.data(), nullptr);
  unsigned abilities = 0;
  if (H5Zfilter_avail(filter) > 0) H5Zget_filter_info(filter, &abilities);
  const bool writes = (abilities & H5Z_FILTER_CONFIG_ENCODE_ENABLED) != 0;
  // The library of Blosc 2 has dropped Snappy. A plugin, which can also write,
  // may have it.
  constexpr unsigned kSnappy = 3;
  const bool snappy = filter == kBloscFilter && parameters[6] == kSnappy;
  const std::string label =
      absl::StrCat(Quote(name.data()), " (number ", filter, ")",
                   snappy ? " with Snappy" : "");
  if (!writes) pipeline.missing_to_write = label;
  if (!writes && (abilities == 0 || snappy)) pipeline.missing_to_read = label;

  Chunking& chunking = pipeline.chunking;
  const std::optional<Codec> codec = CodecOf(filter);
  pipeline.filtered = true;
  pipeline.decodable &= codec && !snappy;
  if (codec) chunking.codecs.push_back(*codec);
  if (codec == Codec::kShuffle) chunking.shuffled_size = parameters[0];
}

bool AreDecodable(const Chunking& chunking) {
  const auto shuffles = std::ranges::count(chunking.codecs, Codec::kShuffle);
  const auto sums = std::ranges::count(chunking.codecs, Codec::kFletcher32);
  return shuffles <= 1 && chunking.shuffled_size > 0 &&
         std::ssize(chunking.codecs) - shuffles - sums <= 1;
}

}  // namespace

Pipeline Pipeline::Of(hid_t creation_properties, const ElementType& type,
                      size_t stored_size) {
  Pipeline pipeline{.decodable = type.raw};
  for (int i = 0; i < H5Pget_nfilters(creation_properties); ++i)
    AddFilter(creation_properties, i, pipeline);
  if (H5Pget_layout(creation_properties) != H5D_CHUNKED) return pipeline;

  std::array<hsize_t, H5S_MAX_RANK> sizes{};
  const int rank =
      H5Pget_chunk(creation_properties, H5S_MAX_RANK, sizes.data());
  const Shape shape(sizes.begin(), sizes.begin() + std::max(rank, 0));
  const size_t count = CountElements(shape).value_or(0);
  if (rank <= 0 || count == 0 ||
      stored_size > std::numeric_limits<uint32_t>::max() / count)
    return pipeline;
  // An item of variable length takes up to twice its size in the file, and a
  // filter may add a header.
  pipeline.chunk_limit = 2 * count * stored_size + 4096;
  pipeline.chunking.shape = Concat(shape, type.dims);
  pipeline.chunking.item_size = type.item_size;
  // With an option, the chunks at the edges skip the filters.
  unsigned options = 0;
  pipeline.decodable &= AreDecodable(pipeline.chunking) &&
                        H5Pget_chunk_opts(creation_properties, &options) >= 0 &&
                        options == 0;
  return pipeline;
}

}  // namespace tdict::internal::h5
