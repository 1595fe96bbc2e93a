"""Render the primary workload's throughput as an SVG bar chart."""

from html import escape

from tests.benchmarks.targets import BASELINES, FRAUD_TRIAGE, TARGETS

# Mid tones on a transparent background are legible in light and dark themes.
TEXT_COLOR = "#768390"
ACCENT_COLOR = "#2f81f7"
WIDTH = 760
LABEL_WIDTH = 220
MAX_BAR_WIDTH = 370
HEADER_HEIGHT = 62
ROW_HEIGHT = 32


def render_bar_chart(results, subtitle):
    ranked = sorted(results, key=lambda result: -result["events_per_cpu_s"])
    height = HEADER_HEIGHT + ROW_HEIGHT * len(ranked) + 4
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        f' role="img" font-family="system-ui, sans-serif" font-size="14" fill="{TEXT_COLOR}">',
        "<title>Transactions per CPU-second, by system</title>",
        '<text y="20" font-size="17" font-weight="600">Transactions per CPU-second</text>',
        f'<text y="42">{escape(subtitle)}</text>',
    ]
    for index, result in enumerate(ranked):
        target = TARGETS[result["system"]]
        event_rate = result["events_per_cpu_s"]
        y = HEADER_HEIGHT + ROW_HEIGHT * index
        bar_width = max(1, MAX_BAR_WIDTH * event_rate / ranked[0]["events_per_cpu_s"])
        style = f' fill="{ACCENT_COLOR}" font-weight="700"' if target is FRAUD_TRIAGE else ""
        outline = f' fill="none" stroke="{TEXT_COLOR}"' if target in BASELINES else ""
        note = "" if target.guarantee == FRAUD_TRIAGE.guarantee else f" ({target.guarantee})"
        value_label = f"{round(event_rate, -2):,.0f}{note}"
        elements += [
            f"<g{style}>",
            f'<text x="{LABEL_WIDTH - 10}" y="{y + 16}" text-anchor="end">{target.label}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{bar_width:.0f}"'
            f' height="22" rx="2"{outline}/>',
            f'<text x="{LABEL_WIDTH + bar_width + 8:.0f}" y="{y + 16}">{value_label}</text>',
            "</g>",
        ]
    return "\n".join([*elements, "</svg>\n"])
