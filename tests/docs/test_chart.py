import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_chart_shows_the_tables_means():
    chart = runpy.run_path(str(ROOT / "benches" / "chart.py"))
    shown = re.findall(rf"{chart['ORANGE']}[^>]*>([\d.]+x)<", (ROOT / "docs" / "speed.svg").read_text())
    expected = [chart["label"](chart["ratios"](heading)) for heading in chart["SECTIONS"]]
    assert shown == expected, "Run python benches/chart.py"
