"""Leak tests as a user would write them. Those named `leaks` must fail under --memcreep, and the others pass."""

import logging
import unittest

import pytest

import memcreep

kept = []


def step(keep, size=1 << 20):
    memcreep.mark("a marker in production code")
    outputs = bytearray(b"x") * size
    if keep:
        kept.append(outputs)


@pytest.mark.no_leak
def test_marker_leaks():
    step(True)


@pytest.mark.no_leak(iterations=10)
def test_marker_is_clean(tmp_path):
    step(False)


@pytest.mark.parametrize("repeat", range(4))
def test_fixture_names_the_line(assert_no_leak, repeat):
    with pytest.raises(memcreep.LeakError) as caught:
        assert_no_leak(lambda: step(True), iterations=40)
    [finding] = caught.value.findings
    assert finding["kept_at"]["source"] == "kept.append(outputs)"
    assert finding["bytes_per_iteration"] == pytest.approx(1 << 20, rel=0.02)
    assert finding["held_by"] in str(caught.value)


@pytest.mark.no_leak(max_growth="2MiB")
def test_within_budget():
    step(True)


@pytest.mark.no_leak
def test_captured_logs_are_no_leak(caplog):
    logging.getLogger("train").warning("batch %.8s", bytearray(1 << 20))
    assert len(caplog.records) == 1


def test_a_budget_too_small_to_see_is_warned_of(assert_no_leak):
    with pytest.warns(UserWarning, match="may not show growth below"):
        assert_no_leak(lambda: step(False), max_growth=0)


def test_the_projects_settings_hold_in_another_folder(assert_no_leak, monkeypatch, tmp_path):
    (tmp_path / "memcreep.toml").write_text("max-growth = '1GiB'")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(memcreep.LeakError):
        assert_no_leak(lambda: step(True))


class Case(unittest.TestCase):
    @pytest.mark.no_leak
    def test_method_leaks(self):
        step(True)


def test_ordinary():
    assert step(False) is None
