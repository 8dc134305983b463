"""Whether a text is in a language that the model and the word lists do not know."""

import functools
from typing import Any

ODDS = 100
"""Names and short phrases look a little like every language, so another must be this much likelier."""


@functools.cache
def identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def is_foreign(text: str) -> bool:
    chances = dict(identifier().rank(text))
    chances.pop("zxx", None)  # the code for text that is no language, such as figures
    return bool(max(chances.values()) > ODDS * chances["en"])
