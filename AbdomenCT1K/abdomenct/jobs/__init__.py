"""Long, resumable work: steps, run folders, and the executors that run them."""
