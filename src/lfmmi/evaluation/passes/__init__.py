"""Running a network over a data set, to validate, test or sweep settings."""
