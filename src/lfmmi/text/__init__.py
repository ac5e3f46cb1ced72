"""Words as people write them: matching spellings, normalising, and reading numerals aloud."""
