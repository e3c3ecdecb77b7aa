import json
import shutil
import signal
import stat
from dataclasses import replace
from pathlib import Path

import httpx
import psutil
import pytest
from support import tiny
from support.network import PLAIN, Command, Federation, die_before_handing_out, isolated, sent

from textkiln.errors import InputError
from textkiln.federated.backends.network import keys
from textkiln.federated.backends.network.credentials import Invitation, split_address
from textkiln.federated.plan import Plan
from textkiln.federated.privacy.policy import Policy, Refusal
from textkiln.federated.settings import Privacy, Rounds

OPEN = Plan(labels=["a", "b"])
SECURE = replace(OPEN, privacy=Privacy(secure_aggregation=True), sharers=3)
PRIVATE = replace(OPEN, privacy=Privacy(epsilon=4))


def forged(name, **changes):
    Path(name).write_text(
        json.dumps(json.loads(Path("keys/oslo.invitation").read_text()) | changes)
    )
    return name


@isolated
def test_strangers_revoked_sites_and_false_coordinators(tmp_path, encoder):
    federation = Federation(encoder)
    Command("init", "init", "other", "oslo", "--address", "localhost").ends()
    coordinator = federation.coordinate().says("Waiting")

    def refusal(invitation):
        return federation.join("oslo", invitation=invitation).ends(2).err

    assert "does not know this invitation" in refusal(forged("new-key", key=keys.new_pair()[0]))
    assert "is not the coordinator" in refusal("other/oslo.invitation")
    assert "is not the coordinator" in refusal(forged("wrong-name", address="127.0.0.1"))

    shutil.copy("keys/oslo.invitation", "kept")
    connected = federation.join("oslo").says("Connected")
    Command("revoke", "revoke", "keys", "oslo").ends()
    assert "revoked" in connected.ends(2).err
    assert "revoked" in refusal("kept")
    assert not Path("oslo-model.sent.jsonl").exists()

    federation.join("lisbon")
    federation.join("toronto")
    assert coordinator.result()["history"][0]["sites"] == ["lisbon", "toronto"]


@isolated
def test_a_site_reaches_no_control_api_and_cannot_pose_as_another(tmp_path, encoder):
    from flwr.proto.fleet_pb2 import ActivateNodeRequest
    from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
    from flwr.supernode.fleet_http_client import FleetHttpClient
    from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

    site = Federation(encoder).coordinate().says("Waiting")
    listening = [c for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN]
    assert [(c.laddr.port, c.pid) for c in listening] == [(9092, site.process.pid)]
    oslo, lisbon = (Invitation.read(Path(f"keys/{n}.invitation")) for n in ("oslo", "lisbon"))

    def status(path, signer, claimed):
        key, public = keys.load_private(signer.key), keys.load_private(claimed.key)
        signing = [NodeAuthHttpInterceptor(key, public.public_key())]
        trust = keys.trusting(oslo.authority)
        client = FleetHttpClient("https://localhost:9092", interceptors=signing, verify=trust)
        body = ActivateNodeRequest(
            public_key=keys.public_text(public).encode(), heartbeat_interval=10
        )
        try:
            client._unary_unary(path=path, rpc_method="", request=body, response_type=type(body))
        except httpx.HTTPStatusError as error:
            return error.response.status_code
        return 200

    closed = [path for _, path in PROTOBUF_REQUEST_TYPES if "/fleet/" not in path]
    assert "/v1/control/start-run" in closed
    closed += ["/v1/fleet/register-node", "/v1/fleet/get-fab", "/docs"]
    assert {status(path, oslo, oslo) for path in closed} == {404}
    assert status("/v1/fleet/activate-node", oslo, lisbon) == 401
    assert status("/v1/fleet/activate-node", oslo, oslo) == 200
    with pytest.raises(httpx.TransportError):
        httpx.post("http://localhost:9092/v1/fleet/activate-node", trust_env=False)


@isolated
def test_sites_hold_the_coordinator_to_their_policy(tmp_path, encoder):
    federation = Federation(encoder)
    other = tiny.save_encoder(tmp_path / "other", layers=1)
    careful = federation.join("oslo", "--require-secure-aggregation")
    unlike = Command("lisbon", "join", "keys/lisbon.invitation", "lisbon.csv", "--model", other)
    trusting = Command("toronto", "join", "keys/toronto.invitation", "toronto.csv")

    def look_only_after_they_have_left():
        from textkiln.federated.backends.network.flower import superlink

        superlink._POLL_SECONDS = 2

    coordinator = federation.coordinate(PLAIN, prepare=look_only_after_they_have_left).ends(2)
    for site, cause in (
        (careful, "requires secure aggregation"),
        (unlike, "encoder is not the coordinator's"),
        (trusting, "none but the default ones"),
    ):
        assert cause in site.ends(2).err
        assert cause in coordinator.err
    assert [set(entry) for entry in sent("oslo")] == [{"time", "request", "error", "bytes"}]


@pytest.mark.parametrize(
    ("policy", "plan"),
    [
        (Policy(max_epsilon=4), OPEN),
        (Policy(max_epsilon=1), PRIVATE),
        (Policy(max_epsilon=4), replace(PRIVATE, privacy=Privacy(4, delta=0.5))),
        (Policy(max_epsilon=4), replace(PRIVATE, rounds=Rounds(epsilon=4))),
        (Policy(), replace(PRIVATE, sharers=1000)),
        (Policy(), replace(PRIVATE, labels=[])),
        (Policy(), replace(PRIVATE, validation=0.5)),
        (Policy(min_class_rows=2), PRIVATE),
        (Policy(), replace(SECURE, sharers=1)),
        (Policy(), replace(PRIVATE, multi_label=True)),
        (Policy(), replace(PRIVATE, head_steps=-1)),
        (Policy(), replace(PRIVATE, labels=["a", "a", "b"])),
        (Policy(max_epsilon=4), replace(OPEN, head_steps=5)),
    ],
)
def test_plans_that_a_site_refuses(policy, plan):
    for sound in (OPEN, SECURE, PRIVATE, replace(PRIVATE, head_steps=5)):
        Policy(max_epsilon=sound.privacy.epsilon).check(sound)
    with pytest.raises(Refusal):
        policy.check(plan)


@pytest.mark.parametrize("threshold", [None, 2])
def test_a_site_refuses_a_smaller_sum_than_the_plan_says(threshold):
    Policy().check_sum(SECURE, 3)
    with pytest.raises(Refusal):
        Policy().check_sum(SECURE, threshold)


def test_init_keeps_keys_private_and_never_replaces_them(cli, tmp_path):
    folder = tmp_path / "keys"
    assert cli("federate", "init", folder, "a", "b", "--address", "[::1]:7000").status == 0
    assert cli("federate", "invite", folder, "c").status == 0
    secret = [path for path in folder.iterdir() if "PRIVATE KEY" in path.read_text()]
    assert len(secret) == 4
    assert {stat.S_IMODE(path.stat().st_mode) for path in secret} == {0o600}
    assert Invitation.read(folder / "c.invitation").address == "[::1]:7000"
    for arguments, cause in (
        (("init", folder, "a", "--address", "x"), "exists already"),
        (("init", tmp_path / "new", "../a", "--address", "x"), "name. Use letters"),
        (("init", tmp_path / "new", "a", "--address", "0.0.0.0"), "cannot connect"),
        (("invite", folder, "A"), "invited already"),
        (("revoke", folder, "d"), "a, b, c"),
        (("join", folder / "members.json", "rows.csv"), "not a textkiln invitation"),
        (("coordinate", folder, "--out", tmp_path / "m", "--epsilon", 4), "--labels"),
    ):
        result = cli("federate", *arguments)
        assert (result.status, cause in result.err) == (2, True), result.err
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("address", ["", "https://x", "x:0", "x:70000", "x/y", "a b", "::1"])
def test_bad_addresses(address):
    with pytest.raises(InputError):
        split_address(address)


@isolated
def test_a_site_spends_its_privacy_budget_once(tmp_path, encoder):
    federation = Federation(encoder)
    flags = ("--strategy", "one-round", "--labels", "labels.txt", "--epsilon")
    sites = [federation.join(site) for site in federation.sites]
    federation.coordinate(*flags, 4, prepare=die_before_handing_out).ends(-signal.SIGKILL)
    federation.coordinate(*flags, 5).ends(2)
    assert all("spend the budget again" in site.ends(2).err for site in sites)
    assert [entry["epsilon"] for entry in sent("oslo") if "arrays" in entry] == [4]


@isolated
def test_a_site_gives_no_shares_that_would_unmask_another(tmp_path):
    from flwr.app import ConfigRecord, Message, RecordDict
    from flwr.common.secure_aggregation import secaggplus_constants as names
    from flwr.supercore.task_identity import TaskIdentity

    from textkiln.federated.backends.network.flower.secure_sum import Masker

    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    both = {names.Key.ACTIVE_NODE_ID_LIST: [1, 2], names.Key.DEAD_NODE_ID_LIST: [2]}
    settings = ConfigRecord({names.Key.STAGE: names.Stage.UNMASK, **both})
    with pytest.raises(InputError, match="would unmask"):
        Masker().answer(Message(RecordDict({names.RECORD_KEY_CONFIGS: settings}), 2, "train"), None)
