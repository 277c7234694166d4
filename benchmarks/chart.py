"""Draws speed ratios as bars on a logarithmic scale."""

import math
from dataclasses import dataclass

_LEFT = 170
_DECADE = 170
_ROW = 20


@dataclass(frozen=True)
class Bar:
    name: str
    ratio: float
    goal: float


def _x(ratio: float) -> int:
    return _LEFT + round(_DECADE * math.log10(max(ratio, 1)))


def draw(bars: list[Bar]) -> str:
    """An SVG image, in which a tick on each bar marks its goal."""
    decades = math.ceil(math.log10(max([10, *(max(bar.ratio, bar.goal) for bar in bars)])))
    width, bottom = _x(10**decades) + 60, _ROW * (len(bars) + 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 24}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LEFT}" y="20">Times faster than the fastest peer. A tick is the goal.</text>',
    ]
    for ratio in (10**decade for decade in range(decades + 1)):
        lines += [
            f'<path d="M{_x(ratio)} 32V{bottom}" stroke="#ddd"/>',
            f'<text x="{_x(ratio)}" y="{bottom + 16}" text-anchor="middle">{ratio}x</text>',
        ]
    for row, bar in enumerate(bars):
        y = _ROW * (row + 2)
        lines += [
            f'<text x="{_LEFT - 8}" y="{y + 11}" text-anchor="end">{bar.name}</text>',
            f'<path d="M{_LEFT} {y + 7}H{_x(bar.ratio)}" stroke="#5b8fc7" stroke-width="14"/>',
            f'<path d="M{_x(bar.goal)} {y - 1}v16" stroke="black" stroke-width="2"/>',
            f'<text x="{_x(max(bar.ratio, bar.goal)) + 6}" y="{y + 11}">{bar.ratio:.3g}x</text>',
        ]
    return "\n".join([*lines, "</svg>", ""])
