"""Lists every file of the project, which no glob can: globs stop at packages."""

_BUILD = """
filegroup(
    name = "files",
    srcs = glob(["files/**"]),
    visibility = ["//visibility:public"],
)

exports_files(["files/LICENSE.source"])
"""

def _run(ctx, root, *command):
    result = ctx.execute(command, working_directory = str(root))
    if result.return_code != 0:
        fail("cannot list the sources: `%s` says: %s" % (" ".join(command), result.stderr))
    return result.stdout

def _source_files_impl(ctx):
    root = ctx.workspace_root
    if root.get_child(".git").exists:
        ctx.watch(root.get_child(_run(ctx, root, "git", "rev-parse", "--git-path", "index").strip()))
        listing = _run(ctx, root, "git", "ls-files", "-z")
    else:
        listing = _run(ctx, root, "find", ".", "-type", "f", "-printf", "%P\\0")
    paths = {name: root.get_child(name) for name in listing.split("\0") if name}

    # A file that appears or disappears makes Bazel run this again.
    for directory in {path.dirname: None for path in paths.values()}:
        if directory.exists:
            directory.readdir(watch = "yes")
    for name, path in paths.items():
        if path.exists:
            # The suffix keeps BUILD files from making packages here.
            ctx.symlink(path, "files/%s.source" % name)
    ctx.file("BUILD.bazel", _BUILD)

source_files = repository_rule(
    implementation = _source_files_impl,
    doc = "`:files` has files/PATH.source for each file that git tracks, or each file where there is no .git.",
    local = True,
)
