"""Networks and their objectives, as plain modules."""
