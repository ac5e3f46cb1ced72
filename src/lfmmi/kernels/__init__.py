"""The recursions over graphs: one interface, three backends."""
