"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """Spell out control characters, which must not reach a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
