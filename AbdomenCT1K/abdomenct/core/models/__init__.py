"""Where models come from and where they are kept. Nothing here opens weights."""
