"""The places to check in one case: where its labels are likeliest to be wrong, and how to repair them."""
