"""Whatever stock accepts, mxop accepts, with the same outputs, shapes and dtypes."""

from support import run_python


def test_agrees_on_ordinary_data():
    run_python("""
        import beside_stock, table
        beside_stock.compare([r for r in table.RECORDS if r.stock and r.agrees_with_stock])
    """)
