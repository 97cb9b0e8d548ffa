"""Whatever stock accepts, mxop accepts, with the same outputs, shapes and dtypes."""

from support import run_python


def test_agrees_on_ordinary_data():
    code = """
        import beside_stock, mxop, table
        mxop.load()
        for record in table.RECORDS:
            assert not record.stock or beside_stock.compare(record.name) >= 50, record.name
    """
    run_python(code, MXOP_REPLACE="none")
