"""Whether two arrays agree, and how far apart they are."""
