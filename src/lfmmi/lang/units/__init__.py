"""Spelling words as tokens: phones, characters, subword pieces or whole words."""
