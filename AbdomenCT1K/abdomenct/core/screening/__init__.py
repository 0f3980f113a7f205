"""Finding wrong labels: what is measured in a case, and how cases are ranked. It needs no network."""
