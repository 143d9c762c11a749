from crsd.leader.cluster.receiver import ReportReceiver
from crsd.leader.cluster.reports import NodeReports
from crsd.model.cluster import Node
from crsd.protocol.agent import Info, Stats

INFO = Info(revision="r", interval_s=10, node=Node("a", 8, 2**30))


def listening():
    reports = NodeReports()
    receiver = ReportReceiver(reports, 30)
    receiver.receive_info("a", INFO, 0)
    return reports, receiver


def stats(seq, clock_s, boot="x", revision="r"):
    return Stats(boot=boot, seq=seq, clock_s=clock_s, revision=revision, cpu=seq, mem=1)


def test_facts_alone_make_no_node_fresh():
    reports, _ = listening()
    assert not reports.is_fresh("a", 0)


def test_a_node_is_fresh_for_three_intervals_whatever_its_clock_reads():
    reports, receiver = listening()
    receiver.receive_stats("a", stats(1, 9e8), 100)
    assert reports.is_fresh("a", 129) and not reports.is_fresh("a", 131)


def test_a_report_that_was_held_up_counts_as_old():
    reports, receiver = listening()
    receiver.receive_stats("a", stats(1, 500), 0)
    receiver.receive_stats("a", stats(2, 510), 60)
    assert not reports.is_fresh("a", 60)


def test_the_newest_report_wins_within_a_boot_and_across_a_restart():
    reports, receiver = listening()
    received = [
        receiver.receive_stats("a", report, 1) for report in (stats(5, 1), stats(4, 0), stats(1, 2, "y"), stats(6, 1))
    ]
    assert received == [True, False, True, False]
    assert reports.latest["a"].sample.node.cpu == 1


def test_stats_wait_for_their_facts():
    reports, receiver = listening()
    receiver.receive_stats("a", stats(1, 0, revision="next"), 0)
    assert not reports.is_fresh("a", 0)
    receiver.receive_info("a", INFO.model_copy(update={"revision": "next"}), 1)
    assert reports.is_fresh("a", 1)


def test_a_long_queue_of_reports_does_not_pass_for_fresh():
    reports, receiver = listening()
    receiver.receive_stats("a", stats(1, 0), 0)
    for seq in range(2, 30):
        receiver.receive_stats("a", stats(seq, 10 * seq), 1000)
    assert not reports.is_fresh("a", 1000)


def test_an_agent_whose_clock_has_stood_still_becomes_fresh_again():
    reports, receiver = listening()
    receiver.receive_stats("a", stats(1, 0), 0)
    for seq in range(2, 15):
        receiver.receive_stats("a", stats(seq, 10 * seq), 1000 + 10 * seq)
    assert reports.is_fresh("a", 1140)
