"""Numbers in messages."""


def counted(count: int, noun: str, ending: str = "s") -> str:
    """Such as ``1 case``, or ``2 batches`` with the ending ``es``."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}{ending}"
