"""Turns the C++ of the manual into one source file. See docs/contributing.md."""

import re
import textwrap
from pathlib import Path

from tests.hosts.support import public_headers

_BLOCK = re.compile(r"^ *```(?:cpp|c\+\+|cc)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
_INCLUDE = re.compile(r"^#include.*", re.MULTILINE)

_ASSUMED = """
using namespace tdict;
extern TensorDict data, batch, input, out;
extern Channel channel;
"""


def source(sources: Path) -> str:
    """Errors in the result name the page and its line."""
    includes = [f'#include "{header}"' for header in public_headers(sources)]
    blocks = []
    for page in [sources / "README.md", *sorted(sources.glob("docs/**/*.md"))]:
        text = page.read_text()
        for match in _BLOCK.finditer(text):
            code = textwrap.dedent(match[1])
            includes += _INCLUDE.findall(code)
            line = text.count("\n", 0, match.start(1)) + 1
            code = f'#line {line} "{page.relative_to(sources)}"\n{_INCLUDE.sub("", code)}'
            if not re.search(r"^int main\(", code, re.MULTILINE):
                code = f"absl::Status Block() {{\n{code}return absl::OkStatus();\n}}\n"
            blocks.append(f"namespace block{len(blocks)} {{\n{code}}}\n")
    if not blocks:
        raise AssertionError("the manual has no C++")
    return "\n".join([*includes, _ASSUMED, *blocks])
