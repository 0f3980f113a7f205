"""The AbdomenCT1KSegment module's logic and panel."""
