from faults import Counting
from hypothesis import given
from hypothesis import strategies as st

from silvics.cluster.pieces import Span, by_origin, deal, origins, split

crews = st.dictionaries(st.integers(0, 8), st.integers(1, 4), min_size=1)


@given(st.lists(st.integers(0, 5000), min_size=1, max_size=2), st.lists(crews, min_size=1), st.integers(20, 9000))
def test_every_deal_covers_each_row_once_and_evenly(rows, history, most_rows):
    hands = {}
    for weights in history:
        hands = deal(rows, weights, hands, most_rows)
        for part, count in enumerate(rows):
            mine = {worker: [span for span in hand if span.part == part] for worker, hand in hands.items()}
            spans = sorted(span for hand in mine.values() for span in hand)
            assert [row for span in spans for row in range(span.start, span.stop)] == list(range(count))
            assert all(0 < span.rows <= most_rows for span in spans)
            for worker, hand in mine.items():
                share = count * weights[worker] / sum(weights.values())
                assert sum(span.rows for span in hand) <= 1.1 * share + len(weights)
        assert all(hand == sorted(hand) for hand in hands.values())


def test_survivors_keep_their_pieces_and_a_replacement_takes_back_the_rest():
    first = deal([900], dict.fromkeys("abc", 1), {}, 1000)
    assert [len(hand) for hand in first.values()] == [1, 1, 1]
    second = deal([900], dict.fromkeys("ac", 1), first, 1000)
    assert second == {"a": [(0, 0, 300), (0, 300, 450)], "c": [(0, 450, 600), (0, 600, 900)]}
    assert deal([900], dict.fromkeys("acd", 1), second, 1000) == {"a": first["a"], "c": first["c"], "d": first["b"]}


def test_split_makes_equal_pieces_and_no_empty_one():
    assert [(piece.start, piece.source.rows) for piece in split(Counting(10), 4)] == [(0, 3), (3, 3), (6, 4)]
    assert len(split(Counting(3), 100, at_least=8)) == 3
    assert split(Counting(0), 100, at_least=2) == []


def test_rows_are_traced_to_their_files():
    assert list(by_origin(Span(1, 50, 230), Counting(500))) == [(1, 50, 100), (1, 100, 200), (1, 200, 230)]
    assert (origins(Counting(100)), origins(Counting(101))) == ("file-0", "file-0 to file-1")
