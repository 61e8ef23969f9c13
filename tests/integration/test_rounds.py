"""The loop over rounds, with connections that are plain calls, so that a reply's timing can be chosen."""

import threading
from types import SimpleNamespace

from fedspim.client.flower_client import ClientConfig, UserClient
from fedspim.client.user import User
from fedspim.config.groups import Settings
from fedspim.runs.writer import create_run
from fedspim.server.flower.server import FlowerServer
from fedspim.tasks.factory import create_task
from fedspim.workflows.in_process import record_in_process
from support import SMALL_SETTINGS, read_csv_rows


def create_proxy(cid, before_reply):
    client = UserClient(ClientConfig())

    def fit(ins, *_):
        before_reply(client.assignment.user, ins.config["round"])
        return client.fit(ins)

    return SimpleNamespace(
        cid=cid,
        fit=fit,
        get_properties=lambda ins, *_, **__: client.get_properties(ins),
        evaluate=lambda ins, *_: client.evaluate(ins),
    )


def test_late_reply_is_metered_but_not_aggregated(tmp_path):
    settings = Settings(**SMALL_SETTINGS | {"rounds": 20, "round_timeout": 3})
    round_one_is_over = threading.Event()

    def wait_in_round_one(user, round_number):
        if (user, round_number) == (1, 1):
            round_one_is_over.wait(60)
        elif round_number == 2:
            round_one_is_over.set()

    server = FlowerServer(create_run(settings, tmp_path), create_task(settings), None)
    registry = server.client_manager()
    for proxy in [create_proxy(cid, wait_in_round_one) for cid in "ab"]:
        proxy.reconnect = lambda *_, proxy=proxy: registry.unregister(proxy)
        registry.register(proxy)
    server.fit(settings.rounds, settings.round_timeout)
    registry.disconnect_all()

    rows = read_csv_rows(tmp_path / "rounds.csv")[1:]
    assert {(row["users"], row["missing"]) for row in rows} == {("1", "1")}
    assert sum(int(row["uplink_symbols"]) for row in rows) == (20 + 1) * 160


def test_invalid_reply_is_rejected_in_process(tmp_path, monkeypatch):
    original_reply = User.compute_reply
    monkeypatch.setattr(
        User,
        "compute_reply",
        lambda user, round_number, download: original_reply(user, round_number, download)._replace(
            round=2 if user.index else round_number
        ),
    )
    record_in_process(Settings(**SMALL_SETTINGS), tmp_path)
    assert [row["rejected"] for row in read_csv_rows(tmp_path / "rounds.csv")] == [
        "",
        "1: another round",
        "",
        "1: another round",
    ]
