"""Runs auditwheel, and keeps it from mistaking zlib-ng for the system's zlib.

auditwheel knows a library by a symbol's version up to the first underscore. It thus refuses
`ZLIB_NG_2.0.0`, which Blosc needs, as too new a zlib, although zlib-ng goes into the wheel.
"""

import sys
from collections.abc import Iterator

from auditwheel import elfutils, main, wheel_abi


def _versions_without_zlib_ng(elf: object) -> Iterator[tuple[str, str]]:
    for library, version in elfutils.elf_find_versioned_symbols(elf):
        if not version.startswith("ZLIB_NG_"):
            yield library, version


if __name__ == "__main__":
    wheel_abi.elf_find_versioned_symbols = _versions_without_zlib_ng
    sys.exit(main.main())
