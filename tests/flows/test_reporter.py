import time
from concurrent.futures import ThreadPoolExecutor

from silvics.flows import flow


def test_threads_that_report_at_once_make_one_artifact(monkeypatch):
    made = []

    def slow_server(percent, description):
        time.sleep(0.05)
        made.append(description)
        return "artifact"

    monkeypatch.setattr(flow, "create_progress_artifact", slow_server)
    monkeypatch.setattr(flow, "update_progress_artifact", lambda *_, **__: None)
    reporter = flow._Reporter()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda done: reporter.progress("profile", done, 10), range(8)))
    assert made == ["profile"]
