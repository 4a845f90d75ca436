"""Getting a bundle to its reviewer: the zip, the last look for secrets, and keys from GitHub."""
