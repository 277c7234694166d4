workspace(name = "tdict")

load("//third_party:dependencies.bzl", "tdict_dependencies")

tdict_dependencies()
