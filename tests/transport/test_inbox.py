from structlog.testing import capture_logs

from crsd.protocol.topics import Topics
from crsd.transport.inbox import BURST_S, MAX_SENDERS, MESSAGES_PER_S, Inbox

TOPICS = Topics("c")
STATS = b'{"boot":"b","seq":1,"clock_s":0}'


def send(inbox, node, now_s, payload=STATS):
    return inbox.accept(f"{TOPICS.prefix}node/{node}/stats", payload, False, now_s)


def test_a_noisy_node_spends_only_its_own_allowance():
    inbox = Inbox(TOPICS)
    taken = sum(send(inbox, "noisy", 0) is not None for _ in range(5000))
    assert abs(taken - MESSAGES_PER_S * BURST_S) <= 1
    assert inbox.dropped == {"too_fast": 5000 - taken}
    assert inbox.flooding == {("node", "noisy")}
    assert send(inbox, "quiet", 0) and send(inbox, "noisy", 1)


def test_bad_messages_are_all_counted_and_logged_at_a_bounded_rate():
    inbox = Inbox(TOPICS)
    with capture_logs() as lines:
        assert not any(send(inbox, "n1", tenth / 10, b"junk") for tenth in range(250))
    assert inbox.dropped == {"malformed": 250}
    assert [line["total"] for line in lines] == [1, 101, 201]


def test_the_table_of_speakers_is_bounded():
    inbox = Inbox(TOPICS)
    for number in range(MAX_SENDERS + 50):
        send(inbox, f"n{number}", 0)
    assert len(inbox._allowances) <= MAX_SENDERS
