"""Lesions that a label leaves out, found from the scan alone.

A model that learnt the same mistake agrees with the label, so disagreement cannot find them. Screening and the places
to check both use these.
"""
