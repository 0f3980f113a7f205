"""The AbdomenCT1K module's panel, and what all the modules share."""
