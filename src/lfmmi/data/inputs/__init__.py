"""From a split's audio or stored features to what a model takes."""
