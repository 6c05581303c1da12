def discounted(cents: int, percent: int) -> int:
    return cents - cents // 100 * percent


def test_whole_euros() -> None:
    assert discounted(200, 10) == 180


def test_odd_cents() -> None:
    assert discounted(250, 10) == 225  # FAILS
