"""The hub as a service: several processes on PostgreSQL, its password, and being watched."""

import socket
import ssl
from urllib.parse import quote

import httpx
import psutil

from nirmill_agent.protocol.wire import Topic, timestamp
from tests.support.cli import refused, rows
from tests.support.hub import health, result, spectrum
from tests.support.hub_records import lot
from tests.support.postgresql import PASSWORD
from tests.support.receivers import HttpReceiver
from tests.support.tools import free_port, is_listening, wait_until

NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def publish(subscriber, **messages):
    for kind, body in messages.items():
        subscriber.publish(str(Topic(body["site"], body["station"], kind)), body)


def get(hub, path):
    # Plain HTTP needs no authorities, which httpx would load afresh for each request.
    return httpx.get(f"{hub.url}{path}", trust_env=False, timeout=60, verify=NO_AUTHORITIES)


def checks(hub):
    answer = get(hub, "/healthz")
    assert answer.is_success == all(answer.json()["checks"].values())
    return answer.json()["checks"]


def test_processes_divide_the_sites_and_another_serves_the_pages(
    new_hub, mosquitto, subscriber, database_url
):
    shared = ("--database", database_url)
    north, south = (
        new_hub(mosquitto.url, *shared, "--site", site, "--no-pages", name=site).launch()
        for site in ("north", "south")
    )
    pages = new_hub(mosquitto.url, *shared, "--no-collect").launch().serving()
    for hub in (north, south):
        hub.wait_for_log("collecting from")
    for site in ("east", "north", "south"):
        publish(
            subscriber,
            result=result(site=site),
            spectrum=spectrum(site=site),
            health=health(1, site=site),
        )
    for site in ("north", "south"):
        subscriber.wait_for(f"{site}/intake-1/receipt/hub", where=lambda each: each["seq"] == 1)
    assert len({receipt["store"] for receipt in subscriber.payloads("receipt/hub")}) == 1
    items = get(pages, "/api/v1/results").json()["items"]
    assert sorted(item["site"] for item in items) == ["north", "south"]
    assert checks(pages) == {"database": True, "collecting": True, "disk": True}
    assert not is_listening(north.port)
    south.stop()
    assert not checks(pages)["collecting"]
    assert pages.query("SELECT site FROM stations WHERE online = 1") == [("north",)]


def test_the_password_shows_nowhere_even_if_the_url_has_it(
    new_hub, mosquitto, subscriber, postgresql
):
    url = postgresql.new_database()
    given = url.replace("nirmill@", f"nirmill:{quote(PASSWORD, safe='')}@")
    hub = new_hub(mosquitto.url, "--database", given).start().serving()
    process = psutil.Process(hub.process.pid)
    shown = [" ".join(each.cmdline()) for each in (process, *process.children(recursive=True))]
    assert url in shown[0]
    name = url.rpartition("/")[2]
    postgresql.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    postgresql.execute(
        f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
    )
    assert checks(hub) == {"database": False}
    shown += [get(hub, path).text for path in ("/", "/api/v1/lots")]
    publish(subscriber, result=result())
    shown.append(hub.wait_for_log("cannot store results").log.read_text())
    shown += [
        refused("export", f"postgresql://nirmill@127.0.0.1:{free_port()}/hub?password=s3cret"),
        refused("export", url.replace("nirmill@", f"nirmill:{PASSWORD}@")),
        refused("migrate", f"--too={given}"),
    ]
    assert "s3cret" not in "".join(shown)


def test_a_folder_that_was_not_migrated_is_not_left_behind(command, tmp_path, database_url):
    (tmp_path / "hub.db").write_bytes(b"results and accounts")
    assert "nirmill migrate" in command.refused(
        "hub", "--data-dir", tmp_path, "--database", database_url
    )


def test_the_service_feeds_its_watchdog_and_tells_its_receivers(
    new_hub, mosquitto, subscriber, tmp_path
):
    address, config = f"nirmill-test-{free_port()}", tmp_path / "hub.toml"
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
        HttpReceiver() as chat,
        HttpReceiver() as erp,
    ):
        systemd.bind(f"\0{address}")
        systemd.settimeout(60)
        config.write_text(
            f'[[alerts]]\nname = "chat"\nurl = "json://{chat.address}/"\nabout = ["lot"]\n'
            f'[[webhooks]]\nname = "erp"\nurl = "{erp.url}"\nsecret = "sixteen characters"\n'
        )
        options = ("--config", config, "--no-pages", "--take-over")
        new_hub(mosquitto.url, *options, environment={"NOTIFY_SOCKET": f"@{address}"}).start()
        assert [systemd.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        publish(subscriber, health=health(), lot=lot(decision="fail", time=timestamp()))
        wait_until(lambda: chat.taken and erp.taken)
    assert "lot T1 (wheat) failed" in chat.taken[0]["message"]
    assert erp.taken[0]["data"]["sample"] == "T1"
    assert subscriber.wait_for("receipt/hub", where=lambda each: each["lots"] == 1)[-1]["replaces"]


def test_a_hub_works_behind_a_pooler_that_shares_sessions(
    postgresql, database_url, mosquitto, new_hub, new_station, tmp_path, command
):
    with postgresql.pooled(database_url) as url:
        hub = new_hub(mosquitto.url, "--database", url).start().serving()
        station = new_station(mosquitto.url).start()
        for count in range(1, 13):
            station.scan(sample=f"Łódź-{count}")
            hub.wait_for(count)
            assert f"Łódź-{count}" in get(hub, "/history").text
        assert hub.export("--spectra") == rows(command("export", station.data, "--spectra"))
        assert "12 results" in command("backup", url, "-o", tmp_path / "backup").stderr
        assert "cannot" not in hub.stop().log.read_text()
