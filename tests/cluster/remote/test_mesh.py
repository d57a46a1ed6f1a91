import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import combinations

import numpy as np
import pytest
from faults import wait_until
from hypothesis import given
from hypothesis import strategies as st

from silvics.cluster.remote.failures import Abandoned, LinkError
from silvics.cluster.remote.links import GREETING
from silvics.cluster.remote.mesh import Mesh


@contextmanager
def linked(size):
    links = [{} for _ in range(size)]
    with ExitStack() as stack:
        for low, high in combinations(range(size), 2):
            links[low][high], links[high][low] = ends = list(map(stack.enter_context, socket.socketpair()))
            ends[0].send(GREETING)
            for end in ends:
                end.setblocking(False)
        yield links


@given(st.integers(1, 4), st.lists(st.sampled_from([0, 1, 4090, 4096, 5000, 200_000]), min_size=1, max_size=4))
def test_every_parcel_arrives_whole_and_in_its_turn(size, lengths):
    def parcel(sender, receiver, length):
        numbers = np.arange(length + receiver) + sender
        return numbers, numbers[::2], np.asfortranarray(np.stack([numbers, numbers], 1))

    def take_part(rank):
        mesh = Mesh(rank, links[rank], lambda: None)
        for length in lengths:
            for sender, arrays in enumerate(mesh.swap([parcel(rank, peer, length) for peer in range(size)])):
                assert all(map(np.array_equal, arrays, parcel(sender, rank, length)))
                assert all(array.flags.writeable and array.flags.aligned for array in arrays)
        return mesh.sent_messages

    with linked(size) as links, ThreadPoolExecutor(size) as pool:
        assert list(pool.map(take_part, range(size))) == [len(lengths) * (size - 1)] * size


@given(st.integers(2, 4), st.lists(st.sampled_from([0, 1, 4095, 4096, 200_000]), min_size=1, max_size=4))
def test_plain_messages_fill_the_start_of_their_rooms(size, lengths):
    def take_part(rank):
        mesh = Mesh(rank, links[rank], lambda: None)
        for length in lengths:
            rooms = np.full((size, length + size), -1)
            mesh.trade([(np.arange(length + rank) * peer).data for peer in range(size)], [room.data for room in rooms])
            for sender, room in enumerate(rooms):
                filled = (length + sender) * (sender != rank)
                assert np.array_equal(room[:filled], np.arange(filled) * rank) and (room[filled:] == -1).all()
            assert mesh.swap([rank] * size) == list(range(size))

    with linked(size) as links, ThreadPoolExecutor(size) as pool:
        list(pool.map(take_part, range(size)))


def test_a_trade_is_carried_while_the_caller_works():
    def take_part(rank):
        sent, room = np.full(10**6, rank + 1), np.zeros(10**6, int)

        def work_until_it_has_come():
            wait_until(lambda: room[-1])

        with Mesh(rank, links[rank], lambda: None) as mesh:
            mesh.trade([sent.data] * 2, [room.data] * 2, work_until_it_has_come)
            return set(room), mesh.swap([rank] * 2)

    with linked(2) as links, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(take_part, range(2))) == [({2}, [0, 1]), ({1}, [0, 1])]


def test_a_link_that_closes_while_the_caller_works_names_its_peer():
    message = [np.zeros(10**6).data] * 2
    with linked(2) as links, Mesh(0, links[0], lambda: None) as mesh, pytest.raises(LinkError, match="1"):
        mesh.trade(message, message, links[1][0].close)


def test_a_closed_link_names_its_peer():
    with linked(3) as links, pytest.raises(LinkError, match="2"):
        links[2][0].close()
        Mesh(0, links[0], lambda: None).swap([1, 2, 3])


def test_a_wait_ends_when_the_attempt_is_abandoned_and_little_was_sent_meanwhile():
    checks = iter(range(3))

    def check():
        if next(checks) == 2:
            raise Abandoned

    with linked(2) as links:
        with pytest.raises(Abandoned):
            Mesh(0, links[0], check).swap([None, np.zeros(10**6)])
        assert len(links[1][0].recv(10**6)) < 1000
