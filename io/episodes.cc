#include "tdict/io/episodes.h"

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "tdict/base/internal/errors.h"
#include "tdict/base/internal/text.h"
#include "tdict/io/internal/episodes/joined.h"
#include "tdict/io/internal/episodes/roles.h"
#include "tdict/io/internal/episodes/sources.h"
#include "tdict/io/internal/episodes/steps.h"
#include "tdict/io/internal/episodes/survey.h"
#include "tdict/io/internal/episodes/table.h"
#include "tdict/tensor/status_macros.h"
#include "tdict/tensordict/internal/backend.h"

namespace tdict {
namespace {

absl::StatusOr<TensorDict> Assemble(const internal::EpisodeSources& sources,
                                    const EpisodesOptions& options) {
  TDICT_ASSIGN_OR_RETURN(
      internal::Survey found,
      internal::TakeSurvey(sources, options.keys, options.exclude));
  TDICT_RETURN_IF_ERROR(internal::AssignRoles(options.steps, found));
  const auto survey =
      std::make_shared<const internal::Survey>(std::move(found));
  TDICT_ASSIGN_OR_RETURN(const TensorDict steps, internal::OpenSteps(survey));
  TDICT_ASSIGN_OR_RETURN(const TensorDict table, internal::OpenTable(survey));
  TDICT_ASSIGN_OR_RETURN(
      TensorDict dataset,
      TensorDict::Create({}, {{"steps", steps}, {"episodes", table}}));
  if (sources.other)
    TDICT_RETURN_IF_ERROR(dataset.Set("other", *sources.other));
  internal::AttributeTable attributes;
  attributes.Set(internal::kDictItself, sources.root_attributes);
  dataset.backend().SetAttributes(std::move(attributes));
  return dataset;
}

absl::StatusOr<TensorDict> OpenAny(const std::filesystem::path& path,
                                   std::string_view pattern,
                                   const EpisodesOptions& options) {
  TDICT_ASSIGN_OR_RETURN(const std::optional<TensorDict> root,
                         internal::OpenUnlessFolder(path));
  if (const auto group =
          root ? internal::FindJoinedGroup(*root, pattern) : std::nullopt) {
    if (!options.only.empty())
      return internal::Invalid(
          "they are already joined, and have no names for a list to choose "
          "from");
    return internal::OpenJoined(*root, *group, options.keys, options.exclude);
  }
  TDICT_ASSIGN_OR_RETURN(
      const internal::EpisodeSources sources,
      internal::FindEpisodes(path, root, pattern, options.only));
  return Assemble(sources, options);
}

}  // namespace

absl::StatusOr<TensorDict> OpenEpisodes(const std::filesystem::path& path,
                                        std::string_view pattern,
                                        const EpisodesOptions& options) {
  return internal::Annotate(OpenAny(path, pattern, options),
                            "cannot open the episodes of ",
                            internal::Printable(path.native()));
}

}  // namespace tdict
