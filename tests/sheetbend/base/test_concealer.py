from sheetbend.base.concealer import Concealer


def test_each_of_many_ids_is_found_anywhere_in_a_word_and_in_any_case():
    conceal = Concealer([f"device{number:04}" for number in range(500)] + ["short-id", "short-id-longer"])
    assert conceal(b"\x0dmyDEVICE0499a\x0fshort-id-longer") == b"\x0dmy" + b"x" * 10 + b"a\x0f" + b"x" * 15
    assert conceal.finds(b"device0000") and not conceal.finds(b"device0500.device000.short")
    assert Concealer().text("device0000") == "device0000"
