"""Showing text that others wrote."""

import re

# Control codes, lone surrogates, and the marks that break lines or reorder text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: object, *, keep_lines: bool = False) -> str:
    """Spell out whatever a terminal would obey, in escapes that are also valid in JSON."""
    kept = "\n\t" if keep_lines else ""

    def spell(match: re.Match[str]) -> str:
        if match[0] in kept:
            return match[0]
        return {"\n": "\\n", "\t": "\\t"}.get(match[0]) or f"\\u{ord(match[0]):04x}"

    return _UNSAFE.sub(spell, str(text))
