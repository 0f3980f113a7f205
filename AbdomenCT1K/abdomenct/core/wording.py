"""Numbers in messages."""


def counted(count: int, noun: str) -> str:
    """Such as ``1 case`` or ``2 batches``."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}{'es' if noun.endswith('ch') else 's'}"
