workspace(name = "tdict")

load("//third_party:dependencies.bzl", "tdict_dependencies", "tdict_dev_dependencies")
load("//tools/package:source_files.bzl", "source_files")

tdict_dependencies()

tdict_dev_dependencies()

source_files(name = "tdict_source_files")
