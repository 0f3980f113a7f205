"""Training the click model, on real organs and on objects that are painted into the scans."""
