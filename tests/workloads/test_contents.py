from workloads.replay.contents import PossibleVersions, and_since


def sizes(versions):
    return {version.size_bytes for version in versions}


def test_bytes_differ_by_file_version_and_position():
    history = PossibleVersions("a", 3_000_000)
    first = b"".join(history.newest.chunks())
    assert len(first) == 3_000_000
    assert b"".join(history.newest.chunks(100)) == first[:100]
    others = (history.begin(3_000_000), PossibleVersions("b", 3_000_000).newest)
    starts = {first[:16], first[2**20 :][:16], *(next(other.chunks(16)) for other in others)}
    assert len(starts) == 4


def test_only_a_later_successful_write_rules_a_version_out():
    history = PossibleVersions("a", 0)
    one, two = history.begin(1), history.begin(2)
    reading = history.possible.copy()
    history.finish(two, succeeded=True)
    history.finish(one, succeeded=True)
    assert sizes(history.possible) == {1, 2}
    history.finish(history.begin(3), succeeded=False)
    assert sizes(history.possible) == {1, 2, 3}
    history.finish(history.begin(None), succeeded=True)
    assert sizes(history.possible) == {None}
    assert sizes(and_since(reading)) == {0, 1, 2, 3, None}
