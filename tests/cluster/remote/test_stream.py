from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from silvics.cluster.remote import stream


@given(st.lists(st.tuples(st.integers(-1, 2**40), st.binary(max_size=90))), st.integers(1, 70))
def test_messages_survive_any_chunking(messages, chunk_bytes):
    outbox, inbox, received = stream.Outbox(), stream.Inbox(), []
    for message in messages:
        outbox.put(*message)
    with patch.object(stream, "CHUNK_BYTES", chunk_bytes):
        while outbox.size_bytes:
            chunk = outbox.take()
            assert len(chunk) <= chunk_bytes
            received += inbox.feed(chunk)
    assert received == messages
