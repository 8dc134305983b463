import threading

import pytest
import trio
import trio.testing

from evalnest.kernel import Log, Mailbox, MailboxClosed, MailboxFull


async def test_a_batch_is_what_is_waiting_and_never_waits_to_fill(autojump_clock):
    mailbox = Mailbox()
    for number in range(5):
        await mailbox.ref.send(number)
    assert await mailbox.receive_batch(3) == [0, 1, 2]
    assert await mailbox.receive_batch(100) == [3, 4]
    assert trio.current_time() == 0


async def test_a_full_mailbox_makes_the_sender_wait(nursery):
    mailbox = Mailbox(1)
    await mailbox.ref.send("first")
    nursery.start_soon(mailbox.ref.send, "second")
    await trio.testing.wait_all_tasks_blocked()
    assert await mailbox.receive_batch() == ["first"]
    assert await mailbox.receive_batch() == ["second"]


async def test_send_all_keeps_the_order_the_capacity_and_the_overflow_rule(nursery):
    waiting, rejecting, dropping = Mailbox(3), Mailbox(2, "reject"), Mailbox(2, "drop_oldest")
    nursery.start_soon(waiting.ref.send_all, range(7))
    for expected in ([0, 1, 2], [3, 4, 5], [6]):
        await trio.testing.wait_all_tasks_blocked()
        assert waiting.drain() == expected
    with pytest.raises(MailboxFull):
        await rejecting.ref.send_all(range(5))
    await dropping.ref.send_all(range(5))
    assert (rejecting.drain(), dropping.drain(), dropping.dropped) == ([0, 1], [3, 4], 3)
    waiting.close()
    with pytest.raises(MailboxClosed):
        await waiting.ref.send_all([7])


async def test_rejected_and_dropped_messages_are_counted():
    rejecting, dropping = Mailbox(1, "reject"), Mailbox(2, "drop_oldest")
    await rejecting.ref.send(0)
    with pytest.raises(MailboxFull):
        await rejecting.ref.send(1)
    for number in range(5):
        await dropping.ref.send(number)
    assert (rejecting.drain(), rejecting.dropped) == ([0], 1)
    assert (dropping.drain(), dropping.dropped) == ([3, 4], 3)


async def test_a_closed_mailbox_gives_what_it_holds_and_takes_no_more():
    mailbox = Mailbox()
    await mailbox.ref.send("kept")
    mailbox.close()
    with pytest.raises(MailboxClosed):
        await mailbox.ref.send("late")
    assert [message async for message in mailbox] == ["kept"]


async def test_a_cancelled_receive_loses_nothing():
    mailbox = Mailbox()
    await mailbox.ref.send("kept")
    with trio.CancelScope() as scope:
        scope.cancel()
        await mailbox.receive_batch()
    assert mailbox.drain() == ["kept"]


async def test_many_threads_share_a_small_mailbox():
    mailbox = Mailbox(4)

    def send(start):
        for number in range(start, start + 200):
            mailbox.ref.send_sync(number)

    for start in range(0, 800, 200):
        threading.Thread(target=send, args=(start,)).start()
    received = []
    while len(received) < 800:
        received += await mailbox.receive_batch()
    assert sorted(received) == list(range(800))


async def test_a_slow_reader_of_a_log_is_told_what_it_missed():
    log = Log(lambda last, count: f"missed {count} up to {last}", limit=2)
    early = log.reader()
    log.extend("abcde")
    log.close()
    assert [entry async for entry in early] == ["missed 3 up to 3", "d", "e"]
    assert list(log.reader(after=4)) == ["e"]


async def test_a_lossless_log_waits_for_its_reader(autojump_clock):
    log = Log(None, limit=2, lossless=True)
    reader = log.reader()
    log.extend("abcde")
    with trio.move_on_after(1) as waiting:
        await log.room()
    assert waiting.cancelled_caught
    assert await reader.next_batch() == list("abcde")
    await log.room()
