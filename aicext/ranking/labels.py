"""Labels for candidates that the user did not name.

A candidate is labelled by its formula or model. Where several share that, a *tag* in brackets says what
differs among them, and where nothing does they are numbered.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence


def automatic_labels(names: Sequence[str], traits_of: Callable[[int], Sequence[str]]) -> list[str]:
    """Return distinct labels for candidates with these names.

    `traits_of` gives the traits of the candidate at a position. It may read the rows, so it is asked only
    about those that share a name. An empty name is no candidate's, and is passed over.
    """
    namesakes, tags = defaultdict(list), [""] * len(names)
    for place, name in enumerate(names):
        namesakes[name].append(place)
    for name, places in namesakes.items():
        if name and len(places) > 1:
            for place, tag in zip(places, tags_of(list(map(traits_of, places))), strict=True):
                tags[place] = tag
    return distinct_labels(names, tags)


def tags_of(traits: Sequence[Sequence[str]]) -> list[str]:
    """Return, for each of some rivals, those of its traits that tell it from the others.

    The first trait is the model. Its settings are named only where they differ within that model.
    """
    several = len({own[0] for own in traits}) > 1
    tags = []
    for model, *settings in traits:
        common = set.intersection(*(set(other) for other in traits if other[0] == model))
        tags.append(", ".join([model] * several + [each for each in settings if each not in common]))
    return tags


def distinct_labels(labels: Sequence[str], tags: Sequence[str]) -> list[str]:
    """Tell apart candidates that share a label: by their tags where those differ, and else by number."""
    kinds = Counter(label for label, _ in set(zip(labels, tags, strict=True)))
    named = [
        f"{label} [{tag}]" if tag and kinds[label] > 1 else label
        for label, tag in zip(labels, tags, strict=True)
    ]
    repeats = Counter(named)
    return [f"{label} #{number}" if repeats[label] > 1 else label for number, label in enumerate(named, 1)]
