"""The stall guard, on replies written for these tests."""

# ruff: noqa: RUF001

import pytest

from reheard.replay import is_stall
from reheard.replay.phrases import LANGUAGES
from reheard.replay.stall import claims_a_change


@pytest.mark.parametrize(
    "text",
    [
        "Let me start by exploring the repository.",
        "The import fails in cli.py. I\u2019m going to trace where it is defined.",
        "That fixed the first test. Next, I need to handle the empty case.",
        "My plan, which I will carry out now:\n1. Read the config\n2. Patch the loader",
        "Here is the corrected function:",
        "Checking the lock file.",
        "I need more context. Let me open utils.py.",
        "Why does it fail? Let me look at the logs.",
        "**Next:** run the migrations.",
        "<think>I should grep for it.</think>",
        "Okay. Time to run the suite!",
        "First I'll reproduce the bug. That should show where the value is lost.",
    ],
)
def test_stalls(text):
    assert is_stall(text)


@pytest.mark.parametrize(
    "text",
    [
        "I fixed the off-by-one error, and all 14 tests pass.",
        "Should I also update the docs?",
        "I'll need the staging password. Please add it to the vault.",
        "The patch is in. I'll leave the refactoring for another day.",
        "Let me summarise: the cache key ignored the locale.",
        "Running `make test` now gives no failures.",
        "Done. If you want, I'll add a changelog entry.",
        "Let me look.\n```sh\nls\n```",
        "42",
        "The build is past repair. Giving up.",
        "I should note that the cache is not cleared on logout.",
        "Parsing now handles empty input.",
        "I need to know which branch to use.",
    ],
)
def test_not_stalls(text):
    assert not is_stall(text)


# A promise, a report of a change, and a request to the user.
REPLIES = {
    "English": ("I'll open the file.", "I have fixed the bug.", "Please send me the log."),
    "Chinese": ("我先看看配置文件。", "已修复这个问题。", "请告诉我要用哪个分支，我会继续。"),
    "Hindi": ("अब मैं टेस्ट चलाऊंगा।", "मैंने बग ठीक कर दिया है।", "कृपया लॉग भेजें।"),
    "Spanish": ("Ahora ejecutaré las pruebas.", "He corregido el error.", "Dime qué rama uso."),
    "French": ("Je lance les tests.", "J'ai corrigé le bogue.", "Dites-moi et je vais le faire."),
    "Arabic": ("سأقوم الآن بتشغيل الاختبارات.", "تم إصلاح الخطأ.", "هل أتابع؟"),
    "Bengali": ("আমি এখন ফাইলটি দেখব।", "আমি বাগটি ঠিক করেছি।", "দয়া করে লগ পাঠান।"),
    "Portuguese": ("Vou verificar o arquivo.", "Corrigi o erro.", "Se quiser, vou continuar."),
    "Russian": ("Сейчас запущу тесты.", "Я исправил ошибку.", "Если хотите, добавлю тесты."),
    "Indonesian": ("Saya akan membuka berkasnya.", "Bug sudah diperbaiki.", "Mohon kirim lognya."),
    "German": (
        "Zuerst lese ich die Datei.",
        "Der Fehler ist behoben.",
        "Bitte schick mir das Log.",
    ),
    "Japanese": ("まずファイルを確認します。", "バグを修正しました。", "ログを送ってください。"),
    "Korean": ("이제 테스트를 실행하겠습니다.", "버그를 수정했습니다.", "로그를 보내 주세요."),
    "Italian": ("Ora eseguo i test.", "Ho corretto il bug.", "Se vuoi, aggiungerò dei test."),
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_each_language(language):
    assert list(map(is_stall, REPLIES[language])) == [True, False, False]
    assert list(map(claims_a_change, REPLIES[language])) == [False, True, False]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Zaraz sprawdzę ten plik.", True),
        ("The bug is somewhere in the parser.", True),
        ("Który plik mam otworzyć?", False),
        ("I cannot help with that.", False),
        ("The parser drops the last token. " * 20, False),
    ],
)
def test_before_any_action_a_short_reply_needs_no_promise(text, expected):
    assert (is_stall(text), is_stall(text, nothing_done=True)) == (False, expected)
