"""One module for each explicit operator, named after it. specs.Record says what it holds."""
