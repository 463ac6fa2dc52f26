"""The hub as a group runs it: behind a TLS proxy, on PostgreSQL, with the shipped ACL."""

import io
import re

from playwright.sync_api import expect

import nirmill
from nirmill_agent.protocol.signing import create_key
from tests.support.browser import job_ends, press, sign_in
from tests.support.calibration import HOME, QUICK, simulated_wheat
from tests.support.nginx import TlsProxy
from tests.support.pages import PASSWORD
from tests.support.receivers import HttpReceiver
from tests.support.secured_broker import STATION, SecuredBroker
from tests.support.tools import wait_until


def test_a_manager_pushes_and_rolls_back_and_sends_a_refused_webhook_again(
    page, new_station, new_hub, database_url, tmp_path, command, monkeypatch
):
    old, new = (
        nirmill.train(
            simulated_wheat(1, 50, 2026, offset), targets=["protein"], unit="%", folds=3, **QUICK
        )
        for offset in (0, 3)
    )
    new.save(tmp_path / "new.onnx")
    public = create_key(key := tmp_path / "rollout.key")
    monkeypatch.setattr("sys.stdin", io.StringIO(PASSWORD))
    command("user", "add", "ada", "--role", "manager", "--database", database_url)
    with SecuredBroker(tmp_path) as broker, HttpReceiver(422) as erp:
        certificate, private_key = map(str, broker.authority.issue(STATION))
        mqtt = {"url": broker.by_certificate, "ca_file": str(broker.authority.file)}
        station = new_station(
            mqtt=mqtt | {"cert_file": certificate, "key_file": private_key},
            products={"grain": {"models": ["protein.onnx"]}},
            rollout={"public_keys": [str(public)]},
        )
        (station.folder / "protein.onnx").write_bytes(old.content)
        scans = simulated_wheat(2, 12, 2026).drop(columns="protein")
        scans.to_csv(station.folder / "scans.csv", index=False)
        config = tmp_path / "hub.toml"
        config.write_text(f'[[webhooks]]\nname = "erp"\nurl = "{erp.url}"\nsecret = "{"s" * 16}"')
        options = ("--database", database_url, "--key", key, "--config", config)
        options += ("--behind-tls-proxy", "--hostname", "127.0.0.1", *broker.options("hub"))
        hub = new_hub(broker.by_password, *options).start().serving()

        def model_in_use():
            return station.scan()["values"]["protein"]["model"]

        with TlsProxy(tmp_path, hub.port, *broker.authority.issue("hub")) as proxy:
            sign_in(page, proxy.url, "ada")
            station.start().scan(sample="T1")
            expect(page.locator(".card")).to_contain_text("T1")
            press(page, "See the 1 message")
            expect(page.locator("main")).to_contain_text(re.compile("result T1 at.*422", re.S))
            erp.status = 200
            press(page, "Send again")
            expect(page.get_by_text("No alert or webhook has failed")).to_be_visible()
            wait_until(lambda: erp.taken)

            assert {model_in_use() for _ in range(10)} == {old.id}
            page.goto(proxy.url + HOME)
            upload = page.locator("input[name=model]")
            upload.set_input_files(tmp_path / "new.onnx")
            upload.evaluate("field => field.form.requestSubmit()")
            page.locator("input[name=even_so]").check()
            press(page, "Approve")
            press(page, "Push to intake-1")
            job_ends(page, "Needs agreement")
            asking = page.url
            press(page, "Agree and switch")
            expect(page).not_to_have_url(asking)
            job_ends(page)
            assert model_in_use() == new.id
            press(page, "Back to the calibration")
            press(page, f"Roll back to {old.id}")
            job_ends(page)
            assert model_in_use() == old.id

            page.goto(f"{proxy.url}/audit?q=grain")
            actions = page.locator("tbody td:nth-child(3)").all_inner_texts()
            outcomes = [each for each in actions if not each.startswith(("started", "station"))]
            assert outcomes[:3] == ["rolled back", "pushed", "push needs agreement"]
        station.wait_for(lambda health: health["receipts"] == {"hub": 13})
        assert station.alarms() == {}
