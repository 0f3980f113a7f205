"""The AbdomenCT1KBenchmark module's logic and panel."""
