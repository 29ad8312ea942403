from scripts import document_operators


def test_the_page_of_operators_is_current():
    written = document_operators.PAGE.read_text(encoding="utf-8")
    assert written == document_operators.page(), "run python scripts/document_operators.py"
