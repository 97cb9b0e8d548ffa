"""The CPU kernels under AddressSanitizer and UBSan, inside MXNet."""

import pytest

from project_copies import (
    ROOT,
    address_sanitizer_environment,
    build,
    copy_project,
    install,
    pytest_in,
)
from support import run_python

pytestmark = [pytest.mark.slow, pytest.mark.repeats]


def test_the_kernels_are_clean(tmp_path):
    """One test, or each process of the test run might build the library."""
    copy_project(tmp_path)
    install(build(ROOT, "sanitized"), tmp_path)
    assert_that_a_read_past_the_end_is_noticed(tmp_path)
    environment = address_sanitizer_environment()
    # The report goes to standard error as the process ends, and must not be captured.
    arguments = ["--capture=sys", "-m", "kernels and not (stock_kernels or large)", "-k", "not gpu"]
    settings = {"MXOP_CPU": "baseline", "EXAMPLES": "20"}
    result = pytest_in(tmp_path, *arguments, environment=environment, **settings)
    assert result.returncode == 0, result.stdout


def assert_that_a_read_past_the_end_is_noticed(sanitized):
    settings = {**address_sanitizer_environment(), "PYTHONPATH": str(sanitized)}
    code = """
        import mxop
        mxop.load()
        too_short = np.lib.stride_tricks.as_strided(np.ones(300), (1, 301), (301 * 8, 8))
        mx.nd.L2Normalization(mx.nd.from_numpy(too_short)).wait_to_read()
    """
    with pytest.raises(AssertionError, match=r"(?s)heap-buffer-overflow.*libmxop"):
        run_python(code, **{**settings, "MXOP_CPU": "baseline"})
