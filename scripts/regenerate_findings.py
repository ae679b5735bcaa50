"""Writes docs/findings.md from the rules' own explanations."""

from pathlib import Path
from textwrap import fill

from gpucensus.api.doctor import rule_books

PAGE = Path(__file__).parent.parent / "docs" / "findings.md"
HEAD = """\
# Findings

Every finding that [`doctor`](doctor.md) can give, from the bus upwards. `gpucensus doctor --explain ID` prints the same
text. `scripts/regenerate_findings.py` writes this page from the rules."""


def page() -> str:
    blocks = [HEAD]
    for heading, rules in rule_books().items():
        blocks.append(f"## {heading}")
        for rule in rules:
            text = rule.explanation.replace("*", r"\*").replace("<", r"\<")
            blocks += [f"### {rule.id}", fill(text, 120, break_on_hyphens=False)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
