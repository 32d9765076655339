from scripts import operator_table


def test_the_operator_tables_are_current():
    assert operator_table.PAGE.read_text() == operator_table.page(), "Run `make operators`"
