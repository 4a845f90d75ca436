"""The independent auditor: a bundle in, findings out."""
