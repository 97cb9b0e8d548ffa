"""Changes a piece of C++ even if it has since been reformatted, or some of its names changed."""

import re

TOKEN = re.compile(r"\w+|\S")


def renaming(pattern, tokens):
    """The new name of each that differs, or None if the tokens are other code."""
    names = {}
    for old, new in zip(pattern, tokens):
        if names.setdefault(old, new) != new:
            return None
        if old != new and not (old.isidentifier() and new.isidentifier()):
            return None
    changed = {old: new for old, new in names.items() if old != new}
    return changed if 2 * len(changed) <= sum(map(str.isidentifier, names)) else None


def plant(source, text, planted):
    """Replaces the one place that is most like the text."""
    pattern, found = TOKEN.findall(text), list(TOKEN.finditer(source))
    tokens, places = [match[0] for match in found], []
    for start in range(len(tokens) - len(pattern) + 1):
        names = renaming(pattern, tokens[start : start + len(pattern)])
        if names is not None:
            places.append((names, found[start].start(), found[start + len(pattern) - 1].end()))
    fewest = min((len(names) for names, *_ in places), default=0)
    best = [place for place in places if len(place[0]) == fewest]
    assert len(best) == 1, f"{len(best)} places are like {text!r}"
    names, begin, end = best[0]
    return source[:begin] + TOKEN.sub(lambda m: names.get(m[0], m[0]), planted) + source[end:]
