"""Draws docs/speed.svg from the table for CUDA in docs/performance.md.

python -m benchmarks.chart
"""

from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
LABELS, UNIT, ROW, TOP = 190, 130, 24, 44  # pixels


def chart() -> str:
    section = (DOCS / "performance.md").read_text(encoding="utf-8").split("## CUDA")[1].split("##")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if line.startswith("| ")]
    ratios = {name: float(ratio) for name, *_, ratio in rows[1:] if ratio}
    width, height = LABELS + round(UNIT * max(ratios.values())) + 60, TOP + ROW * len(ratios) + 28
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" style="font: 13px sans-serif">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Speed as a multiple of torch.compile\'s, on an H100 in fp16</text>',
    ]
    for number, (name, ratio) in enumerate(ratios.items()):
        y, length = TOP + ROW * number, round(UNIT * ratio)
        parts += [
            f'<text x="{LABELS - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{LABELS}" y="{y}" width="{length}" height="{ROW - 6}" fill="#3b78c4"/>',
            f'<text x="{LABELS + length + 6}" y="{y + 13}">{ratio}x</text>',
        ]
    par = LABELS + UNIT
    parts += [
        f'<path d="M{par} {TOP - 6}V{height - 26}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{par}" y="{height - 10}" text-anchor="middle">torch.compile</text>',
    ]
    return "\n".join([*parts, "</svg>", ""])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart(), encoding="utf-8")
