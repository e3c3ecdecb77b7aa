"""Line charts as SVG, which need no plotting library and no script."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

Points = Sequence[tuple[float, float]]

_WIDTH, _HEIGHT = 560, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 540, 36, 272
COLOURS = ("#1f62b5", "#c2570c", "#2b7a4b", "#8445b0", "#b3264e")


def accuracy_by_round(history: Sequence[Mapping[str, Any]], comparison: Mapping[str, Any]) -> str:
    points = [(record["round"], record["accuracy"]) for record in history if "accuracy" in record]
    last = points[-1][0]
    span = (0, last) if len(points) > 1 else (0, last + 1)
    names = {"pooled": "Pooled", "alone": "Alone (mean)"}
    levels = {
        names[k]: [(x, comparison[k]["accuracy"]) for x in span] for k in names if k in comparison
    }
    return line_chart({"Federated": points}, "Round", "Accuracy", levels, whole_x=True)


def line_chart(
    lines: Mapping[str, Points],
    x_title: str,
    y_title: str,
    guides: Mapping[str, Points],
    whole_x: bool = False,
) -> str:
    """Values are fractions, shown as percentages, unless `whole_x`. Guides are dashed."""
    every = [point for points in (*lines.values(), *guides.values()) for point in points]
    x_ticks = _ticks([x for x, _ in every], 1 if whole_x else 0.01)
    y_ticks = [y for y in _ticks([y for _, y in every], 0.01) if y < 1.001]
    y_ticks = y_ticks if len(y_ticks) > 1 else [0.99, 1.0]

    def place(x: float, y: float) -> tuple[float, float]:
        across = (x - x_ticks[0]) / (x_ticks[-1] - x_ticks[0])
        up = (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0])
        x, y = _LEFT + across * (_RIGHT - _LEFT), _BOTTOM - up * (_BOTTOM - _TOP)
        return round(x, 1), round(y, 1)

    parts = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#fff"/>']
    for tick in y_ticks:
        y = place(x_ticks[0], tick)[1]
        parts.append(f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#e3e6ea"/>')
        parts.append(_text(_LEFT - 6, y + 4, f"{tick:.0%}", "end"))
    for tick in x_ticks:
        shown = f"{tick:.0f}" if whole_x else f"{tick:.0%}"
        parts.append(_text(place(tick, y_ticks[0])[0], _BOTTOM + 18, shown))
    parts.append(_text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, x_title))
    parts.append(f'<g transform="rotate(-90)">{_text(-(_TOP + _BOTTOM) / 2, 14, y_title)}</g>')
    step = (_RIGHT - _LEFT) / max(len(lines) + len(guides), 3)
    for number, (name, points) in enumerate([*lines.items(), *guides.items()]):
        colour, is_guide = COLOURS[number % len(COLOURS)], number >= len(lines)
        style = (
            f'fill="none" stroke="{colour}" stroke-width="2"' + ' stroke-dasharray="5 4"' * is_guide
        )
        placed = [place(*point) for point in points]
        parts.append(f'<polyline points="{" ".join(f"{x},{y}" for x, y in placed)}" {style}/>')
        if len(placed) <= 25 and not is_guide:
            parts += [f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>' for x, y in placed]
        left = round(_LEFT + number * step)
        parts.append(
            f'<path d="M{left} 14h18" {style}/>' + _text(left + 23, 18, name[:20], "start")
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'font-family="sans-serif" font-size="12" fill="#333">'
        f"<title>{escape(y_title)} by {escape(x_title.lower())}</title>{''.join(parts)}</svg>"
    )


def _ticks(values: Sequence[float], finest: float) -> list[float]:
    low, high = min(values), max(values)
    steps = (finest * base * 10**power for power in range(9) for base in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step <= 6)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [number * step for number in range(first, max(last, first + 1) + 1)]


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
