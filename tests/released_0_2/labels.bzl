"""The public libraries that version 0.2.0 added. This file is frozen: every label must keep working."""

LIBRARIES = [
    "//cuda:device",
    "//cuda:device_channel",
    "//cuda:device_dict",
    "//cuda:device_loader",
    "//io:episodes",
    "//parallel:key_window",
    "//parallel:replay_options",
    "//parallel:stream",
    "//persistent:chunk_cache",
    "//persistent:zarr",
    "//serialization:torch_file",
    "//tensordict:lazy_cast",
    "//tensordict:stats",
    "//tensordict:struct_rows",
]
