"""Draws a benchmark's figures into the manual."""

from pathlib import Path

OURS, THEIRS = "#1f6feb", "#9aa4af"


def draw(name: str, figures: dict[str, dict[str, float]], titles: dict[str, str]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": name, "font.size": 9})
    figure, names = Figure(figsize=(10, 2.4), layout="constrained"), list(figures)[::-1]
    colours = [OURS if "Tenter" in peer else THEIRS for peer in names]
    panels = figure.subplots(1, len(titles), sharey=True)
    for panel, (measure, title) in zip(panels, titles.items(), strict=True):
        values = [figures[peer][measure] for peer in names]
        # The slowest can be a thousand times the quickest, so its bar is cut short.
        longest = min(max(values), 3 * sorted(values)[-3])
        bars = panel.barh(names, [min(value, longest) for value in values], color=colours)
        labels = [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values]
        cut = [" (cut short)" if value > longest else "" for value in values]
        panel.bar_label(bars, [a + b for a, b in zip(labels, cut, strict=True)], padding=3)
        panel.set(xlim=(0, longest * 1.5), xticks=[])
        panel.set_title(f"{title} ({'MiB' if measure == 'MiB' else 'ms'})", loc="left")
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(
        Path(__file__).parents[1] / f"docs/{name}.svg", metadata={"Date": None, "Creator": None}
    )
