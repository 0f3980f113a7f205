"""What the tests and the speed scripts share."""
