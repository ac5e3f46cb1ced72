import random

import pytest

from lfmmi.text.unspaced import join_words, split_unspaced


@pytest.mark.parametrize(
    "parts",
    [
        "don't",
        "[噪音]",
        "안녕하세요",
        "他 说: “你 好。”",
        "我 有 2.5 个 iPhone-12。 OK",
        "价 $30 元",
        "「ちょっ と」 コー ヒー",
        "ไป โร ง เรี ย น น้ำ",
    ],
)
def test_a_word_is_a_character_with_its_marks(parts):
    assert split_unspaced(parts.replace(" ", "")) == parts.split()


def test_the_parts_give_the_text_back():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices("你好。「」$a1.เกา้ょ", k=rng.randint(1, 9)))
        parts = split_unspaced(text)
        assert all(parts) and "".join(parts) == text


def test_spaces_are_added_only_between_words_of_scripts_that_have_them():
    assert join_words(["我们", "去", "New", "York", "吧。", "OK"]) == "我们去New York吧。OK"
    assert join_words(["안녕", "친구"]) == "안녕 친구"
